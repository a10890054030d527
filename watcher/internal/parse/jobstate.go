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

// tick counts down, and reports whether the job has just become due.
func (t *jobState) tick() bool {
	if t.TicksLeft == 0 {
		return false
	}
	t.TicksLeft--
	return t.TicksLeft == 0
}

// names returns the job without its outcome.
func (t *jobState) names(source string) crater.Job {
	return crater.Job{Source: source, Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker}
}
