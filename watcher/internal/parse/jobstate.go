package parse

import (
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// jobState is one job while its log is being read.
type jobState struct {
	Crate      string
	Toolchain  string
	Experiment string
	Worker     string
	Attempts   int
	// Line is where the job began, which tells it from every other in its log.
	Line int
	classify.History
	// TicksLeft counts down the ticks until a live failure is reported.
	TicksLeft int
}

func (t *jobState) retry() {
	t.Retry()
	t.TicksLeft = 0
}

func (t *jobState) job(c classify.Explanation) Job {
	return Job{
		Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker, Attempts: t.Attempts,
		Cause: c.Cause, Area: c.Area, Blame: c.Blame, Evidence: c.Evidence, Path: c.Path, GitDependency: c.Git,
	}
}
