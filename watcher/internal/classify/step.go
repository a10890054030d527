package classify

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// Step is what an attempt is doing, as the harness's own lines show. It is empty in a
// fragment. Its values are stored.
type Step string

// The steps on the host.
const (
	StepDownload Step = "download" // rustwide gets the crate from the registry
	StepClone    Step = "clone"    // or its repository
	StepExtract  Step = "extract"  // and unpacks the one to the source folder
	StepCheckout Step = "checkout" // or has git copy the other
	StepManifest Step = "manifest" // cargo reads the manifest
	StepFetch    Step = "fetch"    // cargo resolves and downloads the dependencies
	StepCreate   Step = "create"   // docker makes the sandbox
	StepStart    Step = "start"    // and starts one that runs no command yet
)

// The steps in a sandbox.
const (
	// StepQuiet is a command whose output is not logged, or one that is not known.
	StepQuiet Step = "quiet"
	StepBuild Step = "build"
	StepTest  Step = "test"
)

var steps = []Step{"", StepDownload, StepClone, StepExtract, StepCheckout, StepManifest, StepFetch, StepCreate, StepStart, StepQuiet, StepBuild, StepTest}

// InSandbox reports a step in which the crate's own code may run.
func (s Step) InSandbox() bool { return s == StepQuiet || s == StepBuild || s == StepTest }

func (s Step) onHost() bool { return s != "" && !s.InSandbox() }

// Command is the state of the command that an attempt runs, or ran last.
type Command struct {
	Step Step `json:"step,omitempty"`
	// Ended is set once the harness has gone on to inspect or remove the sandbox.
	Ended bool `json:"ended,omitempty"`
	// CargoPrinted reports output that only cargo, or what it runs, gives.
	CargoPrinted bool `json:"cargo_spoke,omitempty"`
	// Evidence is the first thing that the docker client said on stderr. Failing that, it is
	// the line that began the command.
	Evidence      crater.Evidence `json:"said,omitzero"`
	ClientPrinted bool            `json:"client_said,omitempty"`
}

// Begin notes the line with which the harness starts a step.
func (a *Attempt) Begin(step Step, line *Line) {
	a.Command = Command{Step: step}
	a.Signals &^= SignalTesting | SignalDownloading
	if step == StepStart || step.InSandbox() {
		a.Command.Evidence = crater.Evidence{Line: line.Line, Text: logline.Excerpt(line.Text, 0, shortExcerpt)}
	}
	if step == StepBuild || step == StepTest {
		a.Succeeded = false // an earlier command's success is not this one's
	}
}

// AwaitsCargo reports that docker is running and cargo has printed nothing yet. Every line then
// matters, even one with no phrase: it may be the docker client's error.
func (a *Attempt) AwaitsCargo() bool {
	c := &a.Command
	return !c.Ended && !c.CargoPrinted && (c.Step == StepCreate || c.Step == StepStart || c.Step.InSandbox())
}

// cargoWords start cargo's lines. The docker client has none of them.
var cargoWords = []string{
	"error: ", "error[", "warning: ", "info: ", "Compiling ", "Checking ", "Documenting ", "Finished ", "Running ", "Doc-tests ", "Fresh ",
	"Blocking ", "Locking ", "Updating ", "Download", "Migrating ", "Scraping ", "thread '",
}

// noteClientOutput notes whether a line is from the docker client, or from the command that it runs.
func (a *Attempt) noteClientOutput(line *Line) {
	c := &a.Command
	switch {
	case line.Voice == logline.Stdout: // from create, the container's ID
		c.CargoPrinted = true
	case line.Voice != logline.Stderr || len(line.Text) == 0 || phrase.HasPrefixFold(line.Text, "warning") && !c.Step.InSandbox():
	case c.Step.InSandbox() && slices.ContainsFunc(cargoWords, func(word string) bool { return logline.HasPrefix(line.Text, word) }):
		c.CargoPrinted = true
	case !c.ClientPrinted:
		c.Evidence, c.ClientPrinted = line.Evidence(), true
	}
}

// timeoutBlame says who kept the command from ending.
func (a *Attempt) timeoutBlame() crater.Blame {
	switch step := a.Command.Step; {
	case step == StepDownload, step == StepClone, step == StepFetch && a.Signals&SignalDownloading != 0:
		return crater.BlameNetwork
	case step.onHost(), a.Command.Ended:
		return crater.BlameHost
	}
	return ""
}

// Close ends the attempt. If no phrase explains its failure, the step that it ended in may.
func (a *Attempt) Close(now func() time.Time) {
	if c, ok := a.explainByStep(); ok {
		c.At = now()
		a.Explanations = append(a.Explanations, c)
		a.Signals |= SignalFailed
	}
}

func (a *Attempt) explainByStep() (Explanation, bool) {
	if a.Command.Step == "" || slices.ContainsFunc(a.Explanations, func(e Explanation) bool { return !e.Warning && !e.Late && e.Rank > RankLabel }) {
		return Explanation{}, false
	}
	for _, explain := range []func() (Explanation, bool){a.explainByHarness, a.explainByToolError, a.explainByLostSandbox} {
		if c, ok := explain(); ok {
			return c, true
		}
	}
	return Explanation{}, false
}

func because(cause crater.Cause, rank Rank, line crater.Evidence) (Explanation, bool) {
	return Explanation{Cause: cause, Rank: rank, Evidence: []crater.Evidence{line}}, true
}

// explainByHarness explains a failure of docker, a download or a clone, in which cargo printed nothing.
func (a *Attempt) explainByHarness() (Explanation, bool) {
	c, failed := &a.Command, a.Signals&SignalFailed != 0 && a.Error != nil
	// Cargo always ends a build with a line. Its own exit code is 101.
	inDockerClient := a.AwaitsCargo() || c.Ended && !c.CargoPrinted
	silent := c.Ended && (c.Step == StepBuild || c.Step == StepTest || c.Step == StepStart)
	switch {
	case inDockerClient && a.Signals&SignalCargoExit != 0:
	case inDockerClient && (c.ClientPrinted && (c.Ended || c.Step == StepCreate || failed) || silent && !failed):
		return because(crater.CauseDocker, RankGuess, c.Evidence)
	case inDockerClient && failed && a.Signals&SignalExit != 0:
		return because(crater.CauseDocker, RankGuess, *a.Error)
	case inDockerClient || !failed:
	case c.Step == StepDownload && strings.Contains(a.Error.Text, "Permission denied"):
		return because(crater.CauseHostFault, RankGuess, *a.Error)
	case c.Step == StepDownload || c.Step == StepClone:
		return because(crater.CauseNetwork, RankNetwork, *a.Error)
	}
	return Explanation{}, false
}

// explainByToolError explains an error of cargo's or git's that matched no phrase. The host's faults
// have only a few wordings, all known, so any other error is most likely the crate's.
func (a *Attempt) explainByToolError() (Explanation, bool) {
	switch step := a.Command.Step; {
	case a.Error == nil || !isToolError(a.Error.Text) || a.Succeeded || len(a.Explanations) > 0 && step.InSandbox() && !a.Explanations[0].Warning:
	case a.Signals&SignalFetchFailed != 0 && slices.ContainsFunc(a.Explanations, func(e Explanation) bool { return e.Cause == crater.CauseNetwork }):
	case step == StepCheckout && !blamesContents(a.Error.Text):
		return because(crater.CauseCacheDamaged, RankGuess, *a.Error) // git reads nothing but rustwide's own clone
	case step == StepExtract, step == StepCheckout, step == StepManifest, step == StepFetch, step.InSandbox():
		return because(crater.CauseBuildError, RankCrate, *a.Error)
	}
	return Explanation{}, false
}

// explainByLostSandbox blames Docker for an unfinished build whose sandbox was already gone when
// the harness came to remove it.
func (a *Attempt) explainByLostSandbox() (Explanation, bool) {
	i := slices.IndexFunc(a.Explanations, func(e Explanation) bool { return e.Cause == crater.CauseDocker })
	if step := a.Command.Step; i >= 0 && !a.Succeeded && !a.Failed() && (step == StepBuild || step == StepTest) {
		return because(crater.CauseDocker, RankGuess, a.Explanations[i].Evidence[0])
	}
	return Explanation{}, false
}

// badContents are git's words for a repository that holds what cannot be checked out.
var badContents = []string{
	"unable to create", "cannot create", "cannot stat", "unable to stat", "invalid path", "name too long", "symlink", "filter", "lfs", "submodule", "encod", "unable to checkout",
}

// blamesContents reports an error of git's about what a repository holds. Git names those files
// by relative paths, so a path in the workspace is one of its own.
func blamesContents(text string) bool {
	ownPath := strings.Contains(text, "/"+rustwide.SlotPath) || strings.Contains(text, "/"+rustwide.GitRepos+"/")
	return !ownPath && phrase.ContainsAnyFold([]byte(text), badContents)
}

// isToolError reports an error line of cargo's, rustc's or git's.
func isToolError(text string) bool {
	return strings.HasPrefix(text, "error") || strings.HasPrefix(text, "fatal")
}
