package parse

// This file reads whose a bare error is from the package that cargo names beside it, and
// keeps a crate's own error from passing for the host's.

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// ownErrors is what bare lines have shown of failures that are no fault of the host's.
type ownErrors struct {
	// OwnErrorAt is when one was logged that is not known to be any one job's.
	OwnErrorAt time.Time `json:"own_error_at,omitzero"`
	// testFailedAt is when cargo last said so, which may overtake the test's own report. It is not stored.
	testFailedAt time.Time
	// FaultLast reports that the latest error was a fault's.
	FaultLast bool `json:"fault_last,omitempty"`
	// OpenAt is when a linker, a build script or a compiler failed, until its next lines have shown why.
	// OpenScript is the script's package.
	OpenAt     time.Time `json:"open_at,omitzero"`
	OpenScript string    `json:"open_script,omitempty"`
}

// addBare takes a line that belongs to no known job.
func (m *stream) addBare(p *Parser, s *classify.Line) {
	now, name := p.now(), s.FailedPackage()
	if may, toolsForm := s.MayBeOwn(); may && (m.OpenScript != "" || m.testsRun()) && !toolsForm {
		s.DropCause()
	}
	_, rank := s.Cause()
	victim := ""
	switch {
	case s.Signals&classify.SignalBuilt != 0:
		m.noteFinished(now)
	case rank >= classify.RankGuess && !s.Warning:
		if !s.IsError && now.Sub(m.OpenAt) <= endsWithin {
			victim, m.OpenAt, m.OpenScript = m.OpenScript, time.Time{}, ""
		}
		m.closeOpenFailure()
		m.FaultLast = true
	case s.Signals&classify.SignalBuildScript != 0 && name != "", bytes.HasPrefix(s.Text, []byte("error: linking with")):
		m.closeOpenFailure()
		m.OpenAt, m.OpenScript, m.FaultLast = now, name, false
	case rank == classify.RankTest, rank == classify.RankCrate && s.Voice == logline.Stdout:
		m.OwnErrorAt, m.FaultLast = now, false
		if rank == classify.RankTest && s.Voice == logline.Stderr {
			m.testFailedAt = now
		}
	case name != "" && m.FaultLast && m.ranThroughFault(now, name):
		if m.Victims > 0 && now.Sub(m.OwnErrorAt) > endsWithin { // or else either error may be this package's
			victim = name
		}
	case name != "" && !bytes.Contains(s.Text, []byte(" due to ")): // the compiler gave no error, and the next lines say how it ended
		m.closeOpenFailure()
		m.OpenAt, m.FaultLast = now, false
	case name != "":
		m.OpenAt, m.OwnErrorAt = time.Time{}, time.Time{}
		m.closeOpenFailure()
		m.noteOwnError(now, name)
	}
	m.addUnattributed(p, s)
	if w := m.builderOf(victim); w != nil && !w.Settled && !w.OwnError && m.Shared != nil && now.Sub(m.Shared.Last) <= attributeTime {
		m.giveShared(p, w, s.Line)
	}
}

// ranThroughFault reports a recent fault, unless the package's build is known to have begun after it.
func (m *stream) ranThroughFault(now time.Time, name string) bool {
	if m.Shared == nil || now.Sub(m.Shared.Last) > attributeTime {
		return false
	}
	w := m.builderOf(name)
	return w == nil || slices.ContainsFunc(m.Boxes, func(box *sandbox) bool { return box.Line < m.Shared.Job.Line && slices.Contains(box.Workers, w.Name) })
}

func (m *stream) testsRun() bool {
	return slices.ContainsFunc(m.Boxes, func(box *sandbox) bool { return box.Step == classify.StepTest })
}

// closeOpenFailure takes a linker's or a build script's failure, which no fault has explained, for a crate's own.
func (m *stream) closeOpenFailure() {
	if !m.OpenAt.IsZero() {
		m.noteOwnError(m.OpenAt, m.OpenScript)
	}
	m.OpenAt, m.OpenScript = time.Time{}, ""
}

func (m *stream) noteOwnError(at time.Time, inPackage string) {
	if w := m.builderOf(inPackage); w != nil {
		w.OwnError = true
	} else {
		m.OwnErrorAt = at
	}
}

// builderOf returns the job that is building a package of its crate's name, or nil.
func (m *stream) builderOf(name string) *assignment {
	return m.find(func(w *assignment) bool {
		crate := crater.Job{Crate: w.Job.Crate}.RetryName()
		return name != "" && crate[strings.IndexByte(crate, '/')+1:] == name &&
			slices.ContainsFunc(m.Boxes, func(box *sandbox) bool { return box.Step.InSandbox() && slices.Contains(box.Workers, w.Name) })
	})
}

func (m *stream) mayEndInOwnError(now time.Time, box *sandbox) bool {
	return now.Sub(m.OwnErrorAt) <= attributeTime && !m.OwnErrorAt.IsZero() ||
		m.find(func(w *assignment) bool { return w.OwnError && slices.Contains(box.Workers, w.Name) }) != nil
}

// giveShared gives the latest fault to a job whose package it has failed.
func (m *stream) giveShared(p *Parser, w *assignment, line int) {
	free := func(u *unattributedFailure) bool {
		return u.Sandbox == "" && u.failed() && u.maySandbox() && u.Job.Explain().Cause == m.Shared.Job.Explain().Cause
	}
	if !slices.ContainsFunc(m.Unattributed, free) {
		m.keep(p, m.Shared.again(line))
	}
	m.Victims = max(m.Victims-1, 0)
	m.take(w, free)
}
