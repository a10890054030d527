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

// This file weighs a fault's words by who printed them. None of it is stored: a live log's
// findings go to the probes, which know better.

// speaker is who printed a line. An explanation has the most credible of its lines'.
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
	// mentions holds the causes whose words the crate's own code has printed.
	mentions []crater.Cause
}

// follow returns who printed a line that is not plain.
func (p *Speakers) follow(a *Attempt, s *Line) speaker {
	switch {
	case s.Signals&SignalTesting != 0:
		p.inReport = bytes.HasSuffix(s.Text, []byte(" stdout ----"))
		p.reported, p.finished = p.reported || p.inReport, false
	case logline.HasPrefix(s.Text, "test result: FAILED"):
		p.inReport, p.finished = false, true
	}
	who := byTool
	switch tests := a.Signals&(SignalTesting|SignalTestsFailed) != 0; {
	case s.Voice == logline.Harness, s.Style == logline.Bare && a.Command.Ended, s.Voice != logline.Stdout && logline.HasPrefix(s.Text, "process didn't exit successfully"):
	case s.own, p.inReport && s.Voice != logline.Stderr, a.Signals&SignalReplay != 0 && s.Voice != logline.Stdout:
		who = byFailure
	case tests:
		who = byAnyTest
	}
	if cause, _ := s.Cause(); who != byTool && Probed(cause) && !slices.Contains(p.mentions, cause) {
		p.mentions = append(p.mentions, cause)
	}
	return who
}

// goneWords tell of a file that is missing or cut short, as opposed to one whose contents are wrong.
var goneWords = []string{"no such file", "does not exist", "non-zero length", "is empty", "too short", "too small", "truncated"}

// Weigh returns the explanation of a whole job log, given the best by rank, with what speaks against
// it and the causes that the crate's own code has mentioned.
func (a *Attempt) Weigh(c Explanation) (_ Explanation, doubt crater.Doubt, mentions []crater.Cause) {
	p := &a.Speakers
	test := slices.IndexFunc(a.Explanations, func(e Explanation) bool { return e.Rank == RankTest })
	// The kernel would have killed the binary or told Docker, and a failed test says why it failed.
	aside := c.Cause == crater.CauseOutOfMemory && c.Killed && p.finished || c.speaker == byAnyTest && p.reported && p.finished
	switch {
	case c.Cause == crater.CauseUnknown && a.Command.Step == "" && a.Error != nil && isCargosRefusal(a.Error.Text):
		c = a.complete(Explanation{Cause: crater.CauseBuildError, Rank: RankCrate, Evidence: c.Evidence}, true)
	case !Probed(c.Cause) || c.Blame == crater.BlameCrate:
	case c.speaker != byTool && aside && test >= 0:
		c = a.complete(a.Explanations[test], true)
	case c.speaker != byTool:
		doubt = crater.PrintedByCrate
	case c.ofCompiler && !slices.ContainsFunc(c.Evidence, func(e crater.Evidence) bool {
		return rustwide.InToolHome(e.Text) || phrase.ContainsAny([]byte(e.Text), goneWords)
	}):
		doubt = crater.MayBeCompiler
	}
	return c, doubt, p.mentions
}

// isCargosRefusal is for a fragment, in which no step shows who is speaking. The host's faults have
// errnos, and cargo quotes what it refuses.
func isCargosRefusal(text string) bool {
	return strings.HasPrefix(text, "error: ") && strings.Contains(text, "`") && !strings.Contains(text, "os error") && !strings.Contains(text, "process didn't exit")
}
