package parse

// This file ties an error to a job by the package that cargo names beside it. It also notes
// the errors that are a crate's own, so that such a job is not given a fault of the host.

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// crateErrors is what the lines that name no job have shown of the crates' own errors.
type crateErrors struct {
	// CrateErrorAt is when the last such error was logged whose job is not known.
	CrateErrorAt time.Time `json:"own_error_at,omitzero"`
	// testFailedAt is when cargo last said that a test failed. That line is on stderr, and may
	// overtake the test's own report on stdout. It is not stored.
	testFailedAt time.Time
	// LastWasFault reports that the latest error was a fault of the host, not a crate's own.
	LastWasFault bool `json:"fault_last,omitempty"`
	// UnexplainedAt is when a linker, a build script or a compiler failed. It is cleared once
	// the next lines show why. UnexplainedScript is the build script's package.
	UnexplainedAt     time.Time `json:"open_at,omitzero"`
	UnexplainedScript string    `json:"open_script,omitempty"`
}

// addOwnerless takes a line that belongs to no known job.
func (s *stream) addOwnerless(p *Parser, line *classify.Line) {
	now, name := p.now(), line.FailedPackage()
	if line.MayBeFromCrate() && (s.UnexplainedScript != "" || s.testsRunning()) {
		line.DropCause()
	}
	_, rank := line.Cause()
	victim := ""
	switch {
	case line.Signals&classify.SignalBuilt != 0:
		s.noteFinished(now)
	case rank >= classify.RankGuess && !line.Warning:
		if !line.IsError && now.Sub(s.UnexplainedAt) <= endsWithin {
			victim, s.UnexplainedAt, s.UnexplainedScript = s.UnexplainedScript, time.Time{}, ""
		}
		s.blameCrateForUnexplained()
		s.LastWasFault = true
	case line.Signals&classify.SignalBuildScript != 0 && name != "", bytes.HasPrefix(line.Text, []byte("error: linking with")):
		s.blameCrateForUnexplained()
		s.UnexplainedAt, s.UnexplainedScript, s.LastWasFault = now, name, false
	case rank == classify.RankTest, rank == classify.RankCrate && line.Voice == logline.Stdout:
		s.CrateErrorAt, s.LastWasFault = now, false
		if rank == classify.RankTest && line.Voice == logline.Stderr {
			s.testFailedAt = now
		}
	case name != "" && s.LastWasFault && s.faultMayHaveHit(now, name):
		if s.Victims > 0 && now.Sub(s.CrateErrorAt) > endsWithin { // or else either error may be this package's
			victim = name
		}
	case name != "" && !bytes.Contains(line.Text, []byte(" due to ")): // the compiler gave no error, and the next lines say how it ended
		s.blameCrateForUnexplained()
		s.UnexplainedAt, s.LastWasFault = now, false
	case name != "":
		s.UnexplainedAt, s.CrateErrorAt = time.Time{}, time.Time{}
		s.blameCrateForUnexplained()
		s.noteCrateError(now, name)
	}
	s.addUnattributed(p, line)
	if w := s.jobBuilding(victim); w != nil && !w.FailureKnown && !w.CrateError && s.SharedFault != nil && now.Sub(s.SharedFault.Last) <= attributeTime {
		s.giveSharedFault(p, w, line.Line)
	}
}

// faultMayHaveHit reports whether there is a recent fault that may have hit the package's build.
func (s *stream) faultMayHaveHit(now time.Time, name string) bool {
	if s.SharedFault == nil || now.Sub(s.SharedFault.Last) > attributeTime {
		return false
	}
	w := s.jobBuilding(name)
	return w == nil || slices.ContainsFunc(s.Sandboxes, func(box *sandbox) bool {
		return box.Line < s.SharedFault.Job.Line && slices.Contains(box.Workers, w.Name)
	})
}

func (s *stream) testsRunning() bool {
	return slices.ContainsFunc(s.Sandboxes, func(box *sandbox) bool { return box.Step == classify.StepTest })
}

// blameCrateForUnexplained counts a linker's or a build script's failure as the crate's own, since no
// fault has followed it.
func (s *stream) blameCrateForUnexplained() {
	if !s.UnexplainedAt.IsZero() {
		s.noteCrateError(s.UnexplainedAt, s.UnexplainedScript)
	}
	s.UnexplainedAt, s.UnexplainedScript = time.Time{}, ""
}

func (s *stream) noteCrateError(at time.Time, inPackage string) {
	if w := s.jobBuilding(inPackage); w != nil {
		w.CrateError = true
	} else {
		s.CrateErrorAt = at
	}
}

// jobBuilding returns the job that is building a package of its crate's name, or nil.
func (s *stream) jobBuilding(name string) *assignment {
	return s.find(func(w *assignment) bool {
		crate := crater.Job{Crate: w.Job.Crate}.RetryName()
		return name != "" && crate[strings.IndexByte(crate, '/')+1:] == name &&
			slices.ContainsFunc(s.Sandboxes, func(box *sandbox) bool { return box.Step.InSandbox() && slices.Contains(box.Workers, w.Name) })
	})
}

func (s *stream) mayEndInCrateError(now time.Time, box *sandbox) bool {
	return now.Sub(s.CrateErrorAt) <= attributeTime && !s.CrateErrorAt.IsZero() ||
		s.find(func(w *assignment) bool { return w.CrateError && slices.Contains(box.Workers, w.Name) }) != nil
}

// giveSharedFault gives the shared fault to a job whose package failed because of it.
func (s *stream) giveSharedFault(p *Parser, w *assignment, lineNumber int) {
	free := func(u *unattributedFailure) bool {
		return u.Sandbox == "" && u.failed() && u.mayBeFromSandbox() && u.Job.Explain().Cause == s.SharedFault.Job.Explain().Cause
	}
	if !slices.ContainsFunc(s.Unattributed, free) {
		s.addFailure(p, s.SharedFault.copyAt(lineNumber))
	}
	s.Victims = max(s.Victims-1, 0)
	s.take(w, free)
}
