package incident

import (
	"slices"
	"time"
)

// Kind is a kind of thing that the daemon removes, or of step that it takes.
type Kind string

// The kinds in the workspace.
const (
	GitCheckout    Kind = "git-checkout"
	GitDB          Kind = "git-db"
	RegistrySource Kind = "registry-source"
	CrateFile      Kind = "crate-file"
	CrateCache     Kind = "crate-cache" // rustwide's copy of a crate under test
	Target         Kind = "target"
	DeadSource     Kind = "dead-source"
	RustupFile     Kind = "rustup-file" // a download or a temporary file
	Trash          Kind = "trash"       // left by a prune that was cut off
)

// The kinds on Docker's disk.
const (
	Sandbox      Kind = "sandbox"
	Image        Kind = "image"
	BuildCache   Kind = "build-cache"
	ContainerLog Kind = "container-log"
	SandboxFiles Kind = "sandbox-files" // what a job that was given up has written
)

// The kinds on any disk.
const (
	Reserve Kind = "reserve"
	Syslog  Kind = "syslog"  // its copy of the agent's output
	Folder  Kind = "folder"  // only ever kept
	Command Kind = "command" // the operator's command for a stuck disk
)

// The steps that remove nothing.
const (
	HoldJobs  Kind = "hold-jobs" // only ever planned
	EndJob    Kind = "end-job"
	PauseJob  Kind = "pause-job"
	ResumeJob Kind = "resume-job"
	StopAgent Kind = "stop-agent"
)

// Controls reports a step that acts on a job or on the agent.
func (k Kind) Controls() bool {
	return k == HoldJobs || k == EndJob || k == PauseJob || k == ResumeJob || k == StopAgent
}

// Action is one removal, or one other step.
type Action struct {
	At   time.Time `json:"at"`
	Kind Kind      `json:"kind"`
	// What is a path in the workspace, or the name of an image or container.
	What     string    `json:"what"`
	Why      string    `json:"why"`
	LastUsed time.Time `json:"last_used,omitzero"`
	// Bytes and Inodes count only what no other link or image still holds.
	Bytes  uint64 `json:"bytes"`
	Inodes uint64 `json:"inodes,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Error is set when the step failed.
	Error string `json:"error,omitempty"`
	// Incident is empty for an action outside any incident.
	Incident string `json:"incident,omitempty"`
}

// TookEffect reports an action that was neither only planned nor failed.
func (a Action) TookEffect() bool { return !a.DryRun && a.Error == "" }

// Total sums the actions of one kind that succeeded.
type Total struct {
	Kind  Kind   `json:"kind"`
	Count int    `json:"count"`
	Bytes uint64 `json:"bytes"`
}

// AddTo returns totals with the action counted.
func (a Action) AddTo(totals []Total) []Total {
	if a.Error != "" {
		return totals
	}
	return AddTotals(totals, Total{Kind: a.Kind, Count: 1, Bytes: a.Bytes})
}

// AddTotals adds each of more to the total of its kind. Like append, it may change totals.
func AddTotals(totals []Total, more ...Total) []Total {
	for _, t := range more {
		if i := slices.IndexFunc(totals, func(have Total) bool { return have.Kind == t.Kind }); i >= 0 {
			totals[i].Count += t.Count
			totals[i].Bytes += t.Bytes
		} else {
			totals = append(totals, t)
		}
	}
	return totals
}

// SumTotals adds up all kinds.
func SumTotals(totals []Total) (count int, bytes uint64) {
	for _, t := range totals {
		count, bytes = count+t.Count, bytes+t.Bytes
	}
	return count, bytes
}

// Kept is what a prune left alone, for one reason.
type Kept struct {
	Kind Kind `json:"kind"`
	// What names the first of Count things.
	What  string `json:"what"`
	Count int    `json:"count"`
	Why   string `json:"why"`
	Bytes uint64 `json:"bytes,omitempty"` // 0 when not measured
}
