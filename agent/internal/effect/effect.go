// Package effect lists all that guard and judge can ask for. They return
// effects as plain values, and the daemon runs them in order.
package effect

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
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
	WithholdReserves(WithholdReserves)
	PauseJob(PauseJob)
	ResumeJob(ResumeJob)
	EmptyJob(EmptyJob)
	RemoveJob(RemoveJob)
	SuspendAgent(SuspendAgent)
	ResumeAgent(ResumeAgent)
	StopAgent(StopAgent)
	RunCommand(RunCommand)
	TryWrite(TryWrite)
	ListTaken(ListTaken)
	StorePosition(StorePosition)
	Log(Log)
	PruneAfterFailure(PruneAfterFailure)
	RepairAfresh(RepairAfresh)
	RetryWrites(RetryWrites)
}

// Sandbox names a job's container, and the disk whose guard asks.
type Sandbox struct {
	Disk    incident.Resource
	Sandbox string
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
	// Repair removes damaged entries from the workspace on a disk. Afresh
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
	// WithholdReserves says whether passes must leave a disk's reserves alone.
	WithholdReserves struct {
		Disk incident.Resource
		On   bool
	}
	// PauseJob freezes the sandbox of a job that is filling a disk, once that is on record.
	PauseJob Sandbox
	// ResumeJob undoes PauseJob.
	ResumeJob Sandbox
	// EmptyJob frees what a paused job has written on the disk, once it is on record
	// that the job must not go on.
	EmptyJob Sandbox
	// RemoveJob removes a paused sandbox that crater no longer will.
	RemoveJob Sandbox
	// SuspendAgent keeps the agent from running, at once.
	SuspendAgent struct{}
	// ResumeAgent undoes SuspendAgent.
	ResumeAgent struct{}
	// StopAgent kills the agent, once the alerts and records so far have left.
	StopAgent struct{}
	// RunCommand runs the operator's command for a stuck disk.
	RunCommand struct{ Disk incident.Resource }
	// TryWrite has an engine make something and remove it.
	TryWrite struct{ Engine incident.Resource }
	// ListTaken finds the crates that the agent downloaded between two times.
	ListTaken struct{ From, To time.Time }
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
func (e WithholdReserves) RunOn(r Runner)  { r.WithholdReserves(e) }
func (e PauseJob) RunOn(r Runner)          { r.PauseJob(e) }
func (e ResumeJob) RunOn(r Runner)         { r.ResumeJob(e) }
func (e EmptyJob) RunOn(r Runner)          { r.EmptyJob(e) }
func (e RemoveJob) RunOn(r Runner)         { r.RemoveJob(e) }
func (e SuspendAgent) RunOn(r Runner)      { r.SuspendAgent(e) }
func (e ResumeAgent) RunOn(r Runner)       { r.ResumeAgent(e) }
func (e StopAgent) RunOn(r Runner)         { r.StopAgent(e) }
func (e RunCommand) RunOn(r Runner)        { r.RunCommand(e) }
func (e TryWrite) RunOn(r Runner)          { r.TryWrite(e) }
func (e ListTaken) RunOn(r Runner)         { r.ListTaken(e) }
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
