package incident

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// TrialOutcome says how a trial job ended.
type TrialOutcome string

// The outcomes.
const (
	TrialPassed TrialOutcome = "passed"
	TrialFailed TrialOutcome = "failed"
	// TrialStarved is a failure for lack of processes, memory or descriptors, which a running job may hold.
	TrialStarved TrialOutcome = "starved"
	// TrialTimedOut is what a busy host gives too.
	TrialTimedOut TrialOutcome = "timed-out"
	// TrialSkipped shows nothing: the engine was down, a disk was full, or the image was not there yet.
	TrialSkipped TrialOutcome = "skipped"
)

// TrialOutcomes lists them all.
func TrialOutcomes() []TrialOutcome {
	return []TrialOutcome{TrialPassed, TrialFailed, TrialStarved, TrialTimedOut, TrialSkipped}
}

// TrialStep is a step of a trial job.
type TrialStep string

// The steps, in order.
const (
	StepWorkspace TrialStep = "workspace"
	StepAgent     TrialStep = "agent"
	StepImage     TrialStep = "image"
	StepCreate    TrialStep = "create"
	StepStart     TrialStep = "start"
	StepCommand   TrialStep = "command"
	StepToolchain TrialStep = "toolchain"
	StepRemove    TrialStep = "remove"
)

var trialSteps = map[TrialStep]struct{ task, advice string }{
	StepWorkspace: {"write in the workspace", "Make that folder writable for root."},
	StepAgent:     {"use the agent's mounts", "Restart the agent, so that it mounts its folders again."},
	StepImage:     {"find the sandbox image", "Pull that image."},
	StepCreate:    {"make a sandbox", readDockersJournal},
	StepStart:     {"start a sandbox", readDockersJournal},
	StepCommand:   {"run a command in a sandbox", "Read `journalctl -u docker`. If the image is damaged, remove it: the agent pulls it as it starts."},
	StepToolchain: {"start a toolchain", "Remove the toolchain's folder. If rustup itself is damaged, remove " + rustwide.CargoHome + "/bin and " + rustwide.RustupHome + ". The agent installs them as it starts."},
	StepRemove:    {"remove a sandbox", readDockersJournal},
}

const readDockersJournal = "Read `journalctl -u docker`, fix the cause, and restart Docker."

// Advice says how to fix a host on which the step fails.
func (s TrialStep) Advice() string { return trialSteps[s].advice }

// Trial is the result of one trial job. Its text is untrusted.
type Trial struct {
	// At is when it began.
	At      time.Time    `json:"at"`
	Seconds float64      `json:"seconds"`
	Outcome TrialOutcome `json:"outcome"`
	// Step is where it ended, and Error why, unless it passed.
	Step  TrialStep `json:"step,omitempty"`
	Error string    `json:"error,omitempty"`
	// Toolchains are the folders of those that it tried.
	Toolchains []string `json:"toolchains,omitempty"`
	// Note tells of a toolchain that was not tried, or that fails by no fault of the host's.
	Note string `json:"note,omitempty"`
}

// Failure is a clause such as "a trial job could not start a sandbox".
func (t Trial) Failure() string { return fmt.Sprint("a trial job could not ", trialSteps[t.Step].task) }

// String says how it ended, in a clause.
func (t Trial) String() string {
	switch t.Outcome {
	case TrialPassed:
		text := fmt.Sprintf("passed in %.1f s, with %s", t.Seconds, english.Plural(len(t.Toolchains), "toolchain", ""))
		return strings.TrimSuffix(text+"; "+t.Note, "; ")
	case TrialSkipped:
		return fmt.Sprintf("skipped, because it could not %s: %s", trialSteps[t.Step].task, t.Error)
	default:
		return fmt.Sprintf("could not %s: %s", trialSteps[t.Step].task, t.Error)
	}
}
