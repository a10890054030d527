package incident

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// Place is where a job writes.
type Place string

// The places.
const (
	InTarget Place = "target"
	InLayer  Place = "layer" // the sandbox's own files, such as /tmp
	InLog    Place = "log"
	InSource Place = "source" // which only `cargo fix` can write
)

// ContainState says what became of a job that was filling a disk.
type ContainState string

// The states of a containment.
const (
	Paused  ContainState = "paused"
	Resumed ContainState = "resumed"
	// Ended is a build that was told that it had no space, and killed.
	Ended ContainState = "ended"
	// TimedOut is a job that crater gave up while it was paused.
	TimedOut ContainState = "timed-out"
	// Abandoned is a job whose agent ended while it was paused, and so has no result.
	Abandoned ContainState = "abandoned"
	// WouldPause is the only state while the step is off.
	WouldPause ContainState = "would-pause"
)

// MaxContained is how many of the latest an incident keeps.
const MaxContained = 100

// Containment is a job that was paused because it was filling a disk. The names
// of its crate, toolchain and experiment come from the log, and may be empty.
type Containment struct {
	State      ContainState `json:"state"`
	At         time.Time    `json:"at"`
	Sandbox    string       `json:"sandbox"`
	Worker     string       `json:"worker"`
	Crate      string       `json:"crate,omitempty"`
	Toolchain  string       `json:"toolchain,omitempty"`
	Experiment string       `json:"experiment,omitempty"`
	// Place is where it wrote most. The amounts are for the whole disk, as it was paused.
	Place           Place  `json:"place,omitempty"`
	Bytes           uint64 `json:"bytes"`
	BytesPerSecond  uint64 `json:"bytes_per_second"`
	Inodes          uint64 `json:"inodes"`
	InodesPerSecond uint64 `json:"inodes_per_second"`
	// GivenUp reports that it never goes on, or would not have.
	GivenUp bool `json:"given_up,omitempty"`
	// Emptied reports that its files were deleted for the other jobs' sake, so that it cannot go on.
	Emptied bool `json:"emptied,omitempty"`
	// ByInodes reports that it was using up the disk's inodes, not its bytes.
	ByInodes bool `json:"by_inodes,omitempty"`
}

// Name says whose job it is.
func (c Containment) Name() string { return cmp.Or(c.Crate, "a job") + " on " + c.Worker }

// Took says what the job had written, and where.
func (c Containment) Took() string {
	place := map[Place]string{InTarget: " to its target", InLayer: " inside its sandbox", InLog: " to its log", InSource: " to its source"}[c.Place]
	if c.ByInodes {
		return fmt.Sprintf("wrote %s files%s", humanize.Comma(int64(c.Inodes)), place)
	}
	return "wrote " + humanize.IBytes(c.Bytes) + place
}

// Wrote is Took, and how fast.
func (c Containment) Wrote() string {
	switch {
	case c.ByInodes && c.InodesPerSecond > 0:
		return fmt.Sprintf("%s at %s a second", c.Took(), humanize.Comma(int64(c.InodesPerSecond)))
	case !c.ByInodes && c.BytesPerSecond > 0:
		return fmt.Sprintf("%s at %s/s", c.Took(), humanize.IBytes(c.BytesPerSecond))
	}
	return c.Took()
}

// FenceStage says how far the taking of a host out of service has gone.
type FenceStage string

// The stages of a fence.
const (
	// Suspended is an agent that waits, for some seconds, to see if the fault passes.
	Suspended FenceStage = "suspended"
	// Stopping is a suspended agent that will be stopped once the alert has left.
	Stopping FenceStage = "stopping"
	Fenced   FenceStage = "fenced"
	// Lifted is a fence after which an agent runs again.
	Lifted FenceStage = "lifted"
	// WouldFence is the only stage while the step is off.
	WouldFence FenceStage = "would-fence"
)

// AgentSuspended reports whether the agent is suspended, and has been neither resumed nor stopped.
func (s FenceStage) AgentSuspended() bool { return s == Suspended || s == Stopping }

// OutOfService reports whether the agent has been stopped, or is about to be.
func (s FenceStage) OutOfService() bool { return s == Stopping || s == Fenced }

// Fence is the taking of a host out of service.
type Fence struct {
	Stage FenceStage `json:"stage"`
	At    time.Time  `json:"at"`
	// Reason says which reading showed that new jobs would fail.
	Reason string `json:"reason"`
	// AgentStarted is when the agent that it stops began to run.
	AgentStarted time.Time `json:"agent_started,omitzero"`
}

// EarlyFence is the age of an agent under which its fence points to the image that it came from.
const EarlyFence = 15 * time.Minute

// Early reports a fence of an agent that had only just started.
func (f Fence) Early() bool { return !f.AgentStarted.IsZero() && f.At.Sub(f.AgentStarted) < EarlyFence }

// StoppedOnce returns the jobs whose crate the daemon stopped on just one toolchain. Crater takes
// any two failures for the same, so such a job can hide the other toolchain's result.
func StoppedOnce(jobs []Job) []Job {
	return slices.DeleteFunc(slices.Clone(jobs), func(job Job) bool {
		return !job.Contained || slices.ContainsFunc(jobs, func(other Job) bool {
			return other.Contained && other.Crate == job.Crate && other.Experiment == job.Experiment && (other.Worker != job.Worker || other.Toolchain != job.Toolchain)
		})
	})
}
