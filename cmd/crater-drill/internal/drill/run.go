package drill

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// span is a stretch of a run.
type span struct{ from, to time.Duration }

func (a span) overlaps(b span) bool { return a.from < b.to && b.from < a.to }

type sample struct {
	at         time.Duration
	work, boot rig.Usage
}

// job is one crate on one toolchain, as it really went.
type job struct {
	rig.Result
	flaw rig.Flaw
	// during covers the crate's two jobs.
	during  span
	outcome outcome
}

// Run is one workload under one policy in one scenario.
type Run struct {
	scenario Scenario
	policy   Policy
	seed     uint64

	jobs      []job
	samples   []sample
	purges    []time.Duration
	outage    span
	took      time.Duration
	stalled   time.Duration
	refetched int64
	// failedUpdates lighten the workload: they pull and log less.
	failedUpdates int

	// These are set only where the daemon runs.
	diagnosis       *Diagnosis
	alerts, unheard int
}

func (r Run) name() string { return fmt.Sprintf("%s-%s-seed%d", r.scenario, r.policy, r.seed) }
