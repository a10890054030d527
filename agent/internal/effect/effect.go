// Package effect lists all that guard and judge can ask for. They return
// effects as plain values, and the daemon runs them in order.
package effect

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Effect is one step to take, or one thing to record.
type Effect interface {
	// Needs says what the operator must allow for it to run.
	Needs() Permission
}

// Permission is something that the operator can turn off.
type Permission int

// The permissions. A dry run has only the first.
const (
	// Always is for what changes nothing on the host, or undoes a step of the daemon's own.
	Always Permission = iota
	ToChange
	ToHold
	ToContain
	ToFence
)

// The effects that act on the host.
type (
	// Prune makes one pass over a disk. Its numbers are as in prune.Pass. Without
	// ToChange, it, Repair and RemoveLeaked only plan.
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
	// TakeCensus finds whose files a disk holds, in at most Limit.
	TakeCensus struct {
		Disk  incident.Resource
		Limit time.Duration
	}
	// Hold makes new jobs wait, or lets them go on. It must be renewed at each
	// step. Held is how long they have waited since the last.
	Hold struct {
		On   bool
		Held time.Duration
		// For is the disk that needs it, if one does.
		For incident.Resource
	}
	// PauseJob freezes a sandbox, once that is on record, if it still runs that kind of command.
	PauseJob struct {
		Sandbox string
		Command rustwide.Command
	}
	// ResumeJob undoes PauseJob.
	ResumeJob struct{ Sandbox string }
	// EndJob gives up a paused job, once that is on record. It writes Line, if set, to the
	// job's output, and frees its space. With Kill it then kills the job, but only if crater
	// has the line, as it had before if Arrived is set.
	EndJob struct {
		Sandbox, Line           string
		Arrived, Kill, ByInodes bool
	}
	// RemoveJob removes a paused sandbox that crater no longer will.
	RemoveJob struct{ Sandbox string }
	// SuspendAgent keeps the agent from running, at once.
	SuspendAgent struct{}
	// ResumeAgent undoes SuspendAgent, After that long. With Found, the daemon has no record of doing that.
	ResumeAgent struct {
		Found bool
		After time.Duration
	}
	// StopAgent kills the agent, once the alerts and records so far have left.
	StopAgent struct{}
	// RunCommand runs the operator's command for a stuck disk.
	RunCommand struct{ Disk incident.Resource }
	// TryWrite has an engine make something and remove it.
	TryWrite struct{ Engine incident.Resource }
	// RunTrial runs a trial job. Its fields are as in trial.Request.
	RunTrial struct {
		Toolchains []string
		Installed  bool
	}
	// RemoveLeaked removes every sandbox that no job can still want, but those in Spare.
	// AgentEnded is when the agent was first missed, if none has run since.
	RemoveLeaked struct {
		AgentEnded time.Time
		Spare      []string
	}
	// StopRemoveLeaked cuts short the RemoveLeaked that runs.
	StopRemoveLeaked struct{}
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
	// Mend follows when a trial job has failed.
	Mend struct{}
	// ExpectFailure comes before a job is given up, so that its log is not taken for a second failure.
	ExpectFailure struct{ Crate, Sandbox string }
	// RetryWrites follows when a prune freed space on an engine's full disk.
	RetryWrites struct{}
)

//revive:disable:exported Each of these implements Effect.

func (Prune) Needs() Permission             { return Always }
func (StopPrune) Needs() Permission         { return Always }
func (Repair) Needs() Permission            { return Always }
func (StopRepair) Needs() Permission        { return Always }
func (Survey) Needs() Permission            { return Always }
func (TakeCensus) Needs() Permission        { return Always }
func (ResumeJob) Needs() Permission         { return Always }
func (RunTrial) Needs() Permission          { return Always }
func (RemoveLeaked) Needs() Permission      { return Always }
func (StopRemoveLeaked) Needs() Permission  { return Always }
func (Mend) Needs() Permission              { return Always }
func (ListTaken) Needs() Permission         { return Always }
func (StorePosition) Needs() Permission     { return Always }
func (Log) Needs() Permission               { return Always }
func (PruneAfterFailure) Needs() Permission { return Always }
func (RepairAfresh) Needs() Permission      { return Always }
func (ExpectFailure) Needs() Permission     { return Always }
func (RetryWrites) Needs() Permission       { return Always }
func (ReleaseReserves) Needs() Permission   { return ToChange }
func (MakeReserve) Needs() Permission       { return ToChange }
func (RunCommand) Needs() Permission        { return ToChange }
func (TryWrite) Needs() Permission          { return ToChange }
func (PauseJob) Needs() Permission          { return ToContain }
func (EndJob) Needs() Permission            { return ToContain }
func (RemoveJob) Needs() Permission         { return ToContain }
func (SuspendAgent) Needs() Permission      { return ToFence }
func (StopAgent) Needs() Permission         { return ToFence }
func (e Hold) Needs() Permission            { return ToHold.when(e.On) }
func (e ResumeAgent) Needs() Permission     { return ToFence.when(e.Found) }

//revive:enable:exported

func (p Permission) when(needed bool) Permission {
	if needed {
		return p
	}
	return Always
}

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
