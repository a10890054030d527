// Package crater names what crater's logs show: jobs, workers, purges and the
// causes of failures. Crates write most of that text, so none of it is proof.
package crater

import (
	"fmt"
	"time"
)

// Job is one crate on one toolchain, with all its attempts. Fields that the
// log does not give are empty.
type Job struct {
	Source     string     `json:"source,omitempty"`
	Crate      string     `json:"crate,omitempty"`
	Toolchain  string     `json:"toolchain,omitempty"`
	Experiment string     `json:"experiment,omitempty"`
	Worker     string     `json:"worker,omitempty"`
	Attempts   int        `json:"attempts,omitempty"`
	Cause      Cause      `json:"cause"`
	Area       Area       `json:"area,omitempty"`
	Blame      Blame      `json:"blame"`
	Evidence   []Evidence `json:"evidence,omitempty"`
	// Path is the file that a full disk refused, and GitDependency the
	// repository that cargo was fetching then, like "github.com/org/repo".
	Path          string `json:"path,omitempty"`
	GitDependency string `json:"git_dependency,omitempty"`
	// Mode is the experiment's, in crater's words, like "check-only". FailedDependency is the
	// package that cargo could not build, if it is not the crate's own. A Finding has neither.
	Mode             string `json:"mode,omitempty"`
	FailedDependency string `json:"failed_dependency,omitempty"`
	// Doubt says what speaks against the Cause, and Mentions lists the causes whose words the
	// crate's own code has printed. A Finding has neither.
	Doubt    Doubt   `json:"doubt,omitempty"`
	Mentions []Cause `json:"mentions,omitempty"`
	// Candidates lists the crates in flight when an interleaved stream does
	// not show whose failure this is. Crate is then empty.
	Candidates []string `json:"candidates,omitempty"`
}

// Doubt is a reason not to take a log's word for a fault.
type Doubt string

// The doubts.
const (
	// PrintedByCrate is a fault of which only a test, a build script or a macro tells.
	PrintedByCrate Doubt = "printed-by-crate"
	// MayBeCompiler is damage to what the compiler wrote, which a bug of its own could cause.
	MayBeCompiler Doubt = "may-be-compiler"
)

// Finding is a failed job seen in a live log.
type Finding struct {
	Job
	// ID is the same whenever the same lines are read again, so a consumer
	// that remembers IDs counts each job once.
	ID string
	// Replaces is the ID of an earlier finding, sent with candidates only,
	// that later lines have tied to this job. The two are one failure.
	Replaces string
	// At is when the failure was logged: the line's own time where it has
	// one, otherwise the time it was read.
	At time.Time
	// Killed reports that a process died of SIGKILL, or that rustwide called
	// the container out of memory, as opposed to a refused allocation.
	Killed bool
	// Guessed reports that the log gives no reason for the failure. Cause is only
	// the likely one, and means nothing unless a probe saw it at that time.
	Guessed bool
	// Sandbox is the ID of the container whose command ended just after the failure,
	// where the log does not show whose that is or whether it failed. The engine does.
	// With Guessed, the finding means nothing unless that command failed.
	Sandbox string
}

// Failure is an attempt that the agent itself says has failed, whatever the cause. Its Job
// has only names, and no toolchain if the crate could not be downloaded.
type Failure struct {
	Job
	At time.Time
}

// Miss is a line in a live log that says that an entry of cargo-home is missing. Its Job
// has a crate only in a job's own log.
type Miss struct {
	Job
	Entry string
	At    time.Time
	// Workers are those of a stream as they stood at the line.
	Workers []Worker
}

// Worker is what the agent's stream shows of one worker.
type Worker struct {
	Name       string    `json:"name"` // like "worker-2"
	Crate      string    `json:"crate"`
	Toolchain  string    `json:"toolchain,omitempty"`
	Experiment string    `json:"experiment,omitempty"`
	Since      time.Time `json:"since"` // when it took the crate
}

// GivenUpWords are those of a GivenUpLine that never change.
const GivenUpWords = "crater-sidecar: no space left on device for sandbox "

// GivenUpLine starts the line that the daemon writes into the output of a job that it gives
// up. Crater files a build with these words as spurious. A crate can print them too.
func GivenUpLine(sandbox string) string {
	return fmt.Sprintf("%s%.12s", GivenUpWords, sandbox)
}
