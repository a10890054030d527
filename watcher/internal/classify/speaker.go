package classify

import (
	"bytes"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// This file weighs a fault's words by who printed them. None of it is stored, since
// the probes check a live log's findings.

// speaker is who printed a line. The lower the value, the more credible. An explanation
// takes the lowest among its lines.
type speaker uint8

const (
	// byTool is the harness, cargo, the compiler or anything else that is not the crate's code.
	byTool speaker = iota
	// byFailure is a test or a build script that failed.
	byFailure
	// byAnyTest is any test, whether it passed or not.
	byAnyTest
)

// Speakers is what an attempt's lines have shown of who printed them.
type Speakers struct {
	// inReport is set while a failed test's output is shown, and reported once any has been.
	inReport, reported bool
	// finished reports that the test binary which failed ran to its end.
	finished bool
	// running is set once cargo has built the tests and runs them, and cargoFailed once it has said that one failed.
	running, cargoFailed bool
	// mentions holds the causes whose words the crate's own code has printed. inBuild has those of a
	// sandbox's other lines, which are a macro's if the build goes on to pass.
	mentions, inBuild []crater.Cause
}

// follow returns who printed a line that is not plain.
func (p *Speakers) follow(a *Attempt, line *Line) speaker {
	switch {
	case line.Signals&SignalTesting != 0:
		p.inReport = bytes.HasSuffix(line.Text, []byte(" stdout ----"))
		p.reported, p.finished = p.reported || p.inReport, false
	case logline.HasPrefix(line.Text, "test result: FAILED"):
		p.inReport, p.finished = false, true
	}
	p.running = a.Command.Step == StepTest && (p.running || line.Signals&SignalBuilt != 0)
	p.cargoFailed = p.cargoFailed || line.Voice != logline.Stdout && line.IsError && line.Signals&SignalTestsFailed != 0
	who := p.speakerOf(a, line)
	cause, _ := line.Cause()
	switch {
	case line.Signals&SignalBuilt != 0 && who == byTool:
		for _, cause := range p.inBuild {
			p.mentions = withCause(p.mentions, cause)
		}
	case who != byTool && Probed(cause):
		p.mentions = withCause(p.mentions, cause)
	case Probed(cause) && a.Command.Step.InSandbox() && !line.Warning && line.Voice != logline.Harness:
		p.inBuild = withCause(p.inBuild, cause)
	}
	return who
}

func (p *Speakers) speakerOf(a *Attempt, line *Line) speaker {
	tests := p.running || a.Signals&(SignalTesting|SignalTestsFailed) != 0
	cargosExit := line.Voice != logline.Stdout && logline.HasPrefix(line.Text, "process didn't exit successfully") && (!tests || p.cargoFailed)
	switch {
	case line.Voice == logline.Harness, line.Style == logline.Bare && a.Command.Ended, cargosExit:
		return byTool
	case line.fromCrate, p.inReport && line.Voice != logline.Stderr, a.Signals&SignalReplay != 0 && line.Voice != logline.Stdout:
		return byFailure
	case tests:
		return byAnyTest
	}
	return byTool
}

// isOutsideCause reports whether a cause lies outside the crate and the compiler.
func isOutsideCause(cause crater.Cause) bool { return Probed(cause) || cause == crater.CauseTimeout }

func withCause(causes []crater.Cause, cause crater.Cause) []crater.Cause {
	if slices.Contains(causes, cause) {
		return causes
	}
	return append(causes, cause)
}

// goneWords tell of a file that is missing or empty, as opposed to one whose contents are wrong.
var goneWords = []string{"no such file", "does not exist", "non-zero length", "is empty"}

// Weigh takes the best explanation of a whole job log, and corrects it by who printed its lines.
// It also returns any reason to doubt it, and the causes that the crate's own code has mentioned.
func (a *Attempt) Weigh(c Explanation) (_ Explanation, doubt crater.Doubt, mentions []crater.Cause) {
	p := &a.Speakers
	test := slices.IndexFunc(a.Explanations, func(e Explanation) bool { return e.Rank == RankTest })
	// The kernel would have killed the binary or told Docker, and a failed test says why it failed.
	childKilled := c.Cause == crater.CauseOutOfMemory && c.Killed && p.finished
	// A line that names a file of the sandbox's may be that of the failed test's child.
	ofAnotherTest := c.speaker == byAnyTest && p.reported && p.finished && !rustwide.InSandbox(c.Path)
	switch {
	case c.Cause == crater.CauseUnknown && a.Command.Step == "" && a.Error != nil && isRejectedByCargo(a.Error.Text):
		c = a.complete(Explanation{Cause: crater.CauseBuildError, Rank: RankCrate, Evidence: c.Evidence}, true)
	case !isOutsideCause(c.Cause) || c.Blame == crater.BlameCrate:
	case c.speaker != byTool && (childKilled || ofAnotherTest) && test >= 0:
		c = a.complete(a.Explanations[test], true)
	case c.speaker != byTool:
		doubt = crater.PrintedByCrate
	case c.ofCompiler && !slices.ContainsFunc(c.Evidence, func(e crater.Evidence) bool {
		return rustwide.InToolHome(e.Text) || phrase.ContainsAnyFold([]byte(e.Text), goneWords)
	}):
		doubt = crater.MayBeCompiler
	}
	return c, doubt, p.mentions
}

// isRejectedByCargo reports whether an error in a fragment is cargo rejecting the crate. Cargo
// quotes what it rejects, whereas a fault of the host has an errno.
func isRejectedByCargo(text string) bool {
	return strings.HasPrefix(text, "error: ") && strings.Contains(text, "`") && !strings.Contains(text, "os error") && !strings.Contains(text, "process didn't exit")
}
