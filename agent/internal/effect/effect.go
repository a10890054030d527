// Package effect lists all that guard and judge can ask for. They return
// effects as plain values, and the daemon runs them in order.
package effect

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Effect is one step to take, or one thing to record.
type Effect interface{ RunOn(Runner) }

// Runner carries out every effect. Its methods return at once: slow work goes
// on beside the loop, and its result is handed to the policy that asked.
type Runner interface {
	Recorder() Recorder
	Prune(Prune)
	StopPrune(StopPrune)
	ReleaseReserves(ReleaseReserves)
	MakeReserve(MakeReserve)
	Repair(Repair)
	StopRepair(StopRepair)
	Survey(Survey)
	Hold(Hold)
	RunCommand(RunCommand)
	TryWrite(TryWrite)
	StorePosition(StorePosition)
	Log(Log)
	PruneAfterFailure(PruneAfterFailure)
	RepairAfresh(RepairAfresh)
	RetryWrites(RetryWrites)
}

// The effects that act on the host.
type (
	// Prune makes one pass over a disk. Its numbers are as in prune.Pass.
	Prune struct {
		Disk                          incident.Resource
		Trigger                       plan.Trigger
		ReserveShare, Limit, FillRate float64
	}
	// StopPrune cuts short the Prune that runs on a disk.
	StopPrune struct{ Disk incident.Resource }
	// ReleaseReserves gives back a disk's reserves.
	ReleaseReserves struct{ Disk incident.Resource }
	// MakeReserve sets space aside on a disk.
	MakeReserve struct{ Disk incident.Resource }
	// Repair removes truncated .crate files from the workspace on a disk. Afresh
	// also looks at those that were found whole before.
	Repair struct {
		Disk   incident.Resource
		Afresh bool
	}
	// StopRepair cuts short the Repair that runs.
	StopRepair struct{}
	// Survey finds what fills a disk.
	Survey struct{ Disk incident.Resource }
	// Hold makes new jobs wait, or lets them go on. It must be renewed at each
	// step. Held is how long they have waited since the last.
	Hold struct {
		On   bool
		Held time.Duration
	}
	// RunCommand runs the operator's command for a stuck disk.
	RunCommand struct{ Disk incident.Resource }
	// TryWrite has an engine make something and remove it.
	TryWrite struct{ Engine incident.Resource }
	// StorePosition stores where a log resumes, with the jobs recorded so far.
	StorePosition struct {
		Source   string
		Position watcher.Position
	}
	// Log writes a line to the daemon's own log.
	Log struct {
		Level   slog.Level
		Message string
		Attrs   []slog.Attr
	}
)

// The effects by which guard and judge ask something of each other. The other may decline.
type (
	// PruneAfterFailure follows when a job failed on a disk that the probes saw full.
	PruneAfterFailure struct {
		At   time.Time
		Disk incident.Resource
	}
	// RepairAfresh follows when a job complained of cargo's cache.
	RepairAfresh struct{}
	// RetryWrites follows when a prune freed space on an engine's full disk.
	RetryWrites struct{}
)

//revive:disable:exported Each of these implements Effect.

func (e Prune) RunOn(r Runner)             { r.Prune(e) }
func (e StopPrune) RunOn(r Runner)         { r.StopPrune(e) }
func (e ReleaseReserves) RunOn(r Runner)   { r.ReleaseReserves(e) }
func (e MakeReserve) RunOn(r Runner)       { r.MakeReserve(e) }
func (e Repair) RunOn(r Runner)            { r.Repair(e) }
func (e StopRepair) RunOn(r Runner)        { r.StopRepair(e) }
func (e Survey) RunOn(r Runner)            { r.Survey(e) }
func (e Hold) RunOn(r Runner)              { r.Hold(e) }
func (e RunCommand) RunOn(r Runner)        { r.RunCommand(e) }
func (e TryWrite) RunOn(r Runner)          { r.TryWrite(e) }
func (e StorePosition) RunOn(r Runner)     { r.StorePosition(e) }
func (e Log) RunOn(r Runner)               { r.Log(e) }
func (e PruneAfterFailure) RunOn(r Runner) { r.PruneAfterFailure(e) }
func (e RepairAfresh) RunOn(r Runner)      { r.RepairAfresh(e) }
func (e RetryWrites) RunOn(r Runner)       { r.RetryWrites(e) }

//revive:enable:exported

// Queue gathers the effects of one decision.
type Queue struct{ effects []Effect }

// Add appends effects.
func (q *Queue) Add(effects ...Effect) { q.effects = append(q.effects, effects...) }

// Log appends a Log.
func (q *Queue) Log(level slog.Level, message string, attrs ...slog.Attr) {
	q.Add(Log{Level: level, Message: message, Attrs: attrs})
}

// Take returns the effects, and empties the queue.
func (q *Queue) Take() []Effect {
	effects := q.effects
	q.effects = nil
	return effects
}
