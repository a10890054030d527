package parse

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// jobState is one job while its log is being read.
type jobState struct {
	Crate      string `json:"crate,omitempty"`
	Toolchain  string `json:"toolchain,omitempty"`
	Experiment string `json:"experiment,omitempty"`
	Worker     string `json:"worker,omitempty"`
	Attempts   int    `json:"attempts,omitempty"`
	// Mode is not stored, since a finding has none.
	Mode string `json:"-"`
	// Line is where the job began, which tells it from every other in its log.
	Line int `json:"line,omitempty"`
	classify.History
	// TicksLeft counts down the ticks until a live failure is reported.
	TicksLeft int `json:"ticks_left,omitempty"`
}

func (t *jobState) retry(p *Parser) {
	t.Retry(p.now)
	t.TicksLeft = 0
}

func (t *jobState) job(c classify.Explanation) crater.Job {
	return crater.Job{
		Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker, Attempts: t.Attempts,
		Cause: c.Cause, Area: c.Area, Blame: c.Blame, Evidence: c.Evidence, Path: c.Path, GitDependency: c.Git,
	}
}

// addOutline adds what only a saved log tells.
func (t *jobState) addOutline(job *crater.Job) {
	job.Mode = t.Mode
	if name := t.Current.Packages.FailedDependency(); name != "" && job.Cause != crater.CauseNone && name != job.RetryName() {
		job.FailedDependency = name
	}
}
