package parse

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// An unattributed failure waits this long, by the log's clock or in lines, for
// the agent to say whose it was.
const (
	attributeTime   = 10 * time.Second
	attributeLines  = 2000
	maxUnattributed = 32
	// commandTime is rustwide's limit.
	commandTime = 15 * time.Minute
)

// unattributedFailure is a failure in an agent's stream whose lines name no job.
type unattributedFailure struct {
	Job        jobState  `json:"job"`
	Candidates []string  `json:"candidates,omitempty"`
	Last       time.Time `json:"last,omitzero"`
	// Closed reports that the command that failed has probably ended, so that
	// another failure is another job's.
	Closed bool `json:"closed,omitempty"`
	// Explained reports that a job which the agent named failed in the same
	// way at the same time, so this is not reported by itself.
	Explained bool `json:"explained,omitempty"`
	// StdoutOnly reports that only standard output has shown it, as with a test.
	StdoutOnly bool `json:"stdout_only,omitempty"`
	// Draining reports that its cargo waits for other compilers, which can take minutes.
	Draining bool `json:"draining,omitempty"`
	// Sandbox is the container whose command ended in it. BesidePass reports that another
	// ended at about that time, and BesideFailure that the other failed too.
	Sandbox       string `json:"sandbox,omitempty"`
	BesidePass    bool   `json:"beside_pass,omitempty"`
	BesideFailure bool   `json:"beside_failure,omitempty"`
	// passedAt is when that other passed. Only a saved log goes by it, so it is not stored.
	passedAt time.Time
	// ID is set once the failure has been reported, and Replaces to the ID of an earlier report.
	ID       string `json:"id,omitempty"`
	Replaces string `json:"replaces,omitempty"`
}

// addUnattributed takes in a line that belongs to no known job. Lines that show
// success are of no use here: they are as likely another job's.
func (m *stream) addUnattributed(p *Parser, s *classify.Line) {
	var u *unattributedFailure
	if n := len(m.Unattributed); n > 0 {
		u = m.Unattributed[n-1]
	}
	if s.Signals&classify.SignalDraining != 0 && u != nil && m.FaultLast && u.Sandbox == "" && p.now().Sub(u.Last) <= endsWithin {
		u.Draining = true
	}
	if _, rank := s.Cause(); rank >= classify.RankGuess {
		m.addFault(p, u, s)
	} else if u != nil && showsError(s) {
		u.addError(p, s)
	}
}

func showsError(s *classify.Line) bool { return s.IsError || s.Signals&classify.SignalFailed != 0 }

// addFault adds a fault's line to the latest failure, which may be nil, or starts another.
func (m *stream) addFault(p *Parser, u *unattributedFailure, s *classify.Line) {
	if u == nil || u.Explained || u.ID != "" || u.Sandbox != "" || u.failed() && (u.Closed || u.differs(s)) {
		u = &unattributedFailure{Job: jobState{Line: s.Line}, Candidates: m.candidates(), StdoutOnly: true}
		m.keep(p, u)
	}
	added := *s
	if s.Voice == logline.Stdout && !m.testFailedAt.IsZero() && p.now().Sub(m.testFailedAt) <= time.Second {
		added.Signals |= classify.SignalFailed // cargo's error has come first
	}
	u.add(p, added)
	u.Last, u.Closed, u.Job.TicksLeft = p.now(), false, quietTicks
	m.noteFault(p.now(), u, s)
}

// addError takes an error that shows no fault, as a sign that the fault before it was fatal.
func (u *unattributedFailure) addError(p *Parser, s *classify.Line) {
	// Another job's compile error must not make a warning look fatal.
	if _, rank := s.Cause(); !u.failed() && (u.Closed || rank == classify.RankCrate) {
		return
	}
	added := *s
	added.DropCause()
	if u.failed() && u.Job.Explain().Cause == crater.CauseDiskFull {
		added.Signals &^= classify.SignalSandbox // it may begin the next failure
	}
	u.add(p, added)
	if u.Job.TicksLeft == 0 && u.ID == "" {
		u.Job.TicksLeft = quietTicks
	}
}

// add leaves out all that may be another job's: its progress, and its packages.
func (u *unattributedFailure) add(p *Parser, s classify.Line) {
	u.StdoutOnly = u.StdoutOnly && s.Voice == logline.Stdout && !showsError(&s)
	s.Signals &= classify.SignalFailed | classify.SignalSandbox | classify.SignalRustwide
	u.Job.Current.Add(&s, p.now)
	u.Job.Current.Signals |= classify.SignalRustwide
	u.Job.Current.Packages = classify.Packages{}
}

func (m *stream) keep(p *Parser, u *unattributedFailure) {
	if len(m.Unattributed) == maxUnattributed {
		m.Unattributed[0].report(p)
		m.Unattributed = slices.Delete(m.Unattributed, 0, 1)
	}
	m.Unattributed = append(m.Unattributed, u)
}

// maySandbox is false for a failure with a path that only the agent writes.
func (u *unattributedFailure) maySandbox() bool {
	c := u.Job.Explain()
	return c.Area != crater.AreaWorkspace || !classify.OutsideSandbox(c.Path)
}

func (u *unattributedFailure) failed() bool { return !u.StdoutOnly && u.Job.Current.Failed() }

// sandboxed reports that the file which the disk refused was a sandbox's.
func (u *unattributedFailure) sandboxed() bool { return rustwide.InSandbox(u.Job.Explain().Path) }

// underLabel reports a failure that rustwide's label may stand for: one of cargo's fetch. The
// check of a manifest logs no output, so no line is its.
func (u *unattributedFailure) underLabel(label classify.Explanation) bool {
	c := u.Job.Explain()
	ofManifest := slices.ContainsFunc(label.Evidence, func(e crater.Evidence) bool { return strings.Contains(e.Text, "Cargo.toml") })
	return !ofManifest && (c.Git != "" || rustwide.InToolHome(c.Path))
}

// differs reports whether a fault is neither this failure nor a likely symptom of it.
func (u *unattributedFailure) differs(s *classify.Line) bool {
	c := u.Job.Explain()
	if rustwide.InSandbox(c.Path) && classify.OutsideSandbox(s.Path) || classify.OutsideSandbox(c.Path) && rustwide.InSandbox(s.Path) {
		return true
	}
	own := c.Cause
	cause, _ := s.Cause()
	return own != cause && (own == crater.CauseOutOfMemory || cause == crater.CauseOutOfMemory) && own != crater.CauseCompilerCrash && cause != crater.CauseCompilerCrash
}

func (u *unattributedFailure) report(p *Parser) {
	if u.failed() && !u.Explained && u.ID == "" {
		f := crater.Finding{Job: crater.Job{Candidates: u.Candidates}, Replaces: u.Replaces}
		if !u.BesideFailure {
			f.Sandbox = u.Sandbox
		}
		u.ID = p.report(&u.Job, f)
	}
}

func (m *stream) candidates() []string {
	crates := slices.Collect(maps.Values(m.BeforeGap))
	for _, w := range m.Assignments {
		if w.Job.Crate != "" {
			crates = append(crates, w.Job.Crate)
		}
	}
	slices.Sort(crates)
	return slices.Compact(crates)
}

// expire reports the failures that were not attributed in time.
func (m *stream) expire(p *Parser, line int) {
	due := func(u *unattributedFailure) bool {
		running := func(box *sandbox) bool { return box.Step.InSandbox() && box.Line < u.Job.Line }
		if u.Draining && u.Sandbox == "" && p.now().Sub(u.Last) < commandTime && slices.ContainsFunc(m.Boxes, running) {
			return false
		}
		return line-u.Job.Line >= attributeLines || p.now().Sub(u.Last) > attributeTime
	}
	if !slices.ContainsFunc(m.Unattributed, due) {
		return
	}
	// A chain that is still open may be about one of them.
	for _, w := range m.Assignments {
		if w.ChainStarted {
			m.endChain(w)
		}
	}
	m.Unattributed = slices.DeleteFunc(m.Unattributed, func(u *unattributedFailure) bool {
		if due(u) {
			u.report(p)
			return true
		}
		return false
	})
}

// beforeSandbox reports that the job was seen to begin, and has made no sandbox since.
func (w *assignment) beforeSandbox() bool {
	t := &w.Job
	return w.Name != "" && t.Crate != "" && (t.Attempts > 0 || t.Toolchain == "") && t.Current.Signals&classify.SignalSandbox == 0
}

// mayOwn reports whether a failure can be that of a job whose attempt has just failed.
func (m *stream) mayOwn(w *assignment, u *unattributedFailure) bool {
	othersBuild := slices.ContainsFunc(m.Assignments, func(other *assignment) bool {
		return other != w && other.Job.Current.Signals&classify.SignalSandbox != 0
	})
	switch {
	case u.Job.Line < w.Job.Line, u.Sandbox != "", u.Draining && othersBuild:
		return false
	case w.beforeSandbox() && (u.sandboxed() || othersBuild && u.maySandbox()):
		return false
	}
	return u.failed() || w.Job.Current.Signals&classify.SignalFailed != 0 && !u.StdoutOnly
}

// borrowCause gives a job that shows no cause of its own that of the oldest failure which
// fits, and reports whether there is one. Memory comes last, as crater counts that as a
// result and seldom as a failed task.
func (m *stream) borrowCause(w *assignment, own classify.Explanation) bool {
	fits := func(u *unattributedFailure) bool {
		return m.mayOwn(w, u) && u.failed() && (own.Rank == 0 || u.underLabel(own))
	}
	i := slices.IndexFunc(m.Unattributed, func(u *unattributedFailure) bool {
		return fits(u) && u.Job.Explain().Cause != crater.CauseOutOfMemory
	})
	if i < 0 {
		i = slices.IndexFunc(m.Unattributed, fits)
	}
	if i >= 0 {
		w.merge(m.Unattributed[i])
	}
	return i >= 0
}

func (w *assignment) merge(u *unattributedFailure) {
	w.Job.Current.Explanations = append(w.Job.Current.Explanations, u.Job.Current.Explanations...)
	w.Job.Current.Signals |= u.Job.Current.Signals
}

// attribute ties the recent failures to a job whose attempt has just failed. The job takes
// the first that has its cause, and any others count as explained.
func (m *stream) attribute(w *assignment) {
	if w.Settled {
		return
	}
	attempt := &w.Job.Current
	own := attempt.Explain()
	if own.Rank == 0 || own.Rank == classify.RankLabel {
		if !m.borrowCause(w, own) {
			return
		}
		own = attempt.Explain()
	}
	m.Unattributed = slices.DeleteFunc(m.Unattributed, func(u *unattributedFailure) bool {
		c := u.Job.Explain()
		// "sandbox container could not be created" leaves the reason to Docker.
		givesReason := own.Cause == crater.CauseDocker && c.Cause == crater.CauseDiskFull && c.Area == crater.AreaDocker
		if !m.mayOwn(w, u) || c.Cause != own.Cause && !givesReason {
			return false
		}
		if w.Attributed {
			u.Explained = true
			return false
		}
		if givesReason {
			attempt.Explanations = append(attempt.Explanations, u.Job.Current.Explanations...)
		}
		w.Attributed, w.Replaces = true, cmp.Or(w.Replaces, u.ID)
		return true
	})
}
