package agent

import (
	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
)

type (
	// Incident is one fault on one resource, from onset to recovery.
	Incident = incident.Incident
	// Job is a job that an incident hit.
	Job = incident.Job
	// Action is one removal, or one other step.
	Action = incident.Action
	// Total sums the actions of one kind that succeeded.
	Total = incident.Total
	// Kept is what a prune left alone, for one reason.
	Kept = incident.Kept
	// Usage is one thing that takes up a disk.
	Usage = incident.Usage
	// Reading is one probe's reading, as evidence.
	Reading = incident.Reading
	// Containment is a job that was paused because it was filling a disk.
	Containment = incident.Containment
	// ContainState says what became of such a job.
	ContainState = incident.ContainState
	// Place is where a job writes.
	Place = incident.Place
	// Fence is the taking of a host out of service.
	Fence = incident.Fence
	// FenceStage says how far that has gone.
	FenceStage = incident.FenceStage
	// Verdict is what the probes say of a finding.
	Verdict = incident.Verdict
	// Severity says who needs to hear of an incident.
	Severity = incident.Severity
	// State says whether an incident is over.
	State = incident.State
	// Resource is the part of a host that an incident or a reading is about.
	Resource = incident.Resource
	// Kind is a kind of thing that the daemon removes, or of step that it takes.
	Kind = incident.Kind
)

// The causes of incidents that no job log can show. The package watcher has the rest.
const (
	CauseDiskPressure = incident.DiskPressure
	CauseBlind        = incident.Blind
	CauseByHand       = incident.ByHand
	CauseTest         = incident.Test
)

// The verdicts.
const (
	VerdictConfirmed   = incident.Confirmed
	VerdictUnconfirmed = incident.Unconfirmed
	VerdictRefuted     = incident.Refuted
)

// The severities, least first.
const (
	SeverityInfo     = incident.Info
	SeverityWarning  = incident.Warning
	SeverityCritical = incident.Critical
)

// The states of an incident.
const (
	StateOpen     = incident.Open
	StateResolved = incident.Resolved
)

// The resources. ResourceAnyDisk is a disk that a log accused and no probe saw full.
const (
	ResourceWorkspaceDisk  = incident.WorkspaceDisk
	ResourceDockerDisk     = incident.DockerDisk
	ResourceContainerdDisk = incident.ContainerdDisk
	ResourceAnyDisk        = incident.AnyDisk
	ResourceHostMemory     = incident.HostMemory
	ResourceSandboxMemory  = incident.SandboxMemory
	ResourceDocker         = incident.DockerEngine
	ResourceContainerd     = incident.Containerd
	ResourceCargoCache     = incident.CargoCache
	ResourceWorkspace      = incident.Workspace
	ResourceHost           = incident.Host
	ResourceLogs           = incident.Logs
)

// The kinds. Later releases may add more.
const (
	KindGitCheckout    = incident.GitCheckout
	KindGitDB          = incident.GitDB
	KindRegistrySource = incident.RegistrySource
	KindCrateFile      = incident.CrateFile
	KindCrateCache     = incident.CrateCache
	KindTarget         = incident.Target
	KindDeadSource     = incident.DeadSource
	KindTrash          = incident.Trash
	KindSandbox        = incident.Sandbox
	KindImage          = incident.Image
	KindBuildCache     = incident.BuildCache
	KindContainerLog   = incident.ContainerLog
	KindReserve        = incident.Reserve
	KindFolder         = incident.Folder
	KindCommand        = incident.Command
	KindSandboxFiles   = incident.SandboxFiles
	KindPauseJob       = incident.PauseJob
	KindResumeJob      = incident.ResumeJob
	KindStopAgent      = incident.StopAgent
)

// The states of a containment.
const (
	ContainPaused     = incident.Paused
	ContainResumed    = incident.Resumed
	ContainTimedOut   = incident.TimedOut
	ContainAbandoned  = incident.Abandoned
	ContainWouldPause = incident.WouldPause
)

// The places in which a job writes.
const (
	PlaceTarget = incident.InTarget
	PlaceLayer  = incident.InLayer
	PlaceLog    = incident.InLog
)

// The stages of a fence.
const (
	FenceSuspended  = incident.Suspended
	FenceStopping   = incident.Stopping
	FenceFenced     = incident.Fenced
	FenceLifted     = incident.Lifted
	FenceWouldFence = incident.WouldFence
)

// Describe words an incident in full, in text that is safe for a terminal.
func Describe(in Incident) string { return alert.Text(in) }

// Toll says how many jobs an incident hit, or that they could not be counted. It is empty
// if it is known to have hit none.
func Toll(in Incident) string { return alert.Toll(in) }
