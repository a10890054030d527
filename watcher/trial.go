package watcher

import "cmp"

// trial is one job while its log is being read.
type trial struct {
	Crate      string `json:"crate,omitempty"`
	Toolchain  string `json:"toolchain,omitempty"`
	Experiment string `json:"experiment,omitempty"`
	Worker     string `json:"worker,omitempty"`
	Attempts   int    `json:"attempts,omitempty"`
	// Line is where the job began, which tells it from every other in its log.
	Line int     `json:"line,omitempty"`
	Now  attempt `json:"now,omitzero"`
	// Earlier is the best explanation of the attempts before this one.
	Earlier *clue `json:"earlier,omitempty"`
	// Due counts down the ticks until a live failure is reported.
	Due int `json:"due,omitempty"`
}

// retry closes the current attempt.
func (t *trial) retry() {
	if c := t.Now.verdict(); c.Rank > 0 && (t.Earlier == nil || c.Rank > t.Earlier.Rank) {
		t.Earlier = &c
	}
	t.Now, t.Due = attempt{}, 0
}

// verdict explains the job. The last attempt decides, unless it shows no more
// than what an earlier fault would have left behind.
func (t *trial) verdict() clue {
	c := t.Now.verdict()
	settled := c.Cause == CauseNone || c.Rank == rankCrate || c.Rank == rankTest
	if t.Earlier == nil || settled || c.Rank > t.Earlier.Rank {
		return c
	}
	if c.Rank < t.Earlier.Rank {
		return *t.Earlier
	}
	c.Git = cmp.Or(t.Earlier.Git, c.Git)
	c.Path = cmp.Or(t.Earlier.Path, c.Path)
	if c.Area == AreaUnknown {
		c.Area = t.Earlier.Area
	}
	return c
}

func (t *trial) job(c clue) Job {
	return Job{
		Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker, Attempts: t.Attempts,
		Cause: c.Cause, Area: c.Area, Blame: c.Blame, Evidence: c.Evidence, Path: c.Path, GitDependency: c.Git,
	}
}
