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
	// Sandbox is the container whose command ended with it. OtherEnded reports that another
	// command ended at about that time, and OtherFailed that the other failed too.
	Sandbox     string `json:"sandbox,omitempty"`
	OtherEnded  bool   `json:"beside_pass,omitempty"`
	OtherFailed bool   `json:"beside_failure,omitempty"`
	// otherPassedAt is when that other command passed. Only a saved log uses it, so it is not stored.
	otherPassedAt time.Time
	// ID is set once the failure has been reported, and Replaces to the ID of an earlier report.
	ID       string `json:"id,omitempty"`
	Replaces string `json:"replaces,omitempty"`
}

// addUnattributed takes in a line that belongs to no known job. Lines that show
// success are of no use here: they are as likely another job's.
func (s *stream) addUnattributed(p *Parser, line *classify.Line) {
	if s.addToCheckout(p, line) {
		return
	}
	u := s.latestFailure()
	if line.Signals&classify.SignalDraining != 0 && u != nil && s.LastWasFault && u.Sandbox == "" && p.now().Sub(u.Last) <= endsWithin {
		u.Draining = true
	}
	if _, rank := line.Cause(); rank >= classify.RankGuess {
		s.addFault(p, u, line)
	} else if u != nil && showsError(line) {
		u.addError(p, line)
	}
}

// latestFailure returns the failure that the next line may belong to, or nil.
func (s *stream) latestFailure() *unattributedFailure {
	for _, u := range slices.Backward(s.Unattributed) {
		if !u.checkingOut() {
			return u
		}
	}
	return nil
}

func showsError(line *classify.Line) bool {
	return line.IsError || line.Signals&classify.SignalFailed != 0
}

// addFault adds a fault's line to the latest failure, which may be nil, or starts another.
func (s *stream) addFault(p *Parser, u *unattributedFailure, line *classify.Line) {
	if u == nil || u.Explained || u.ID != "" || u.Sandbox != "" || u.failed() && (u.Closed || u.differs(line)) {
		u = s.startFailure(p, line)
	}
	added := *line
	if line.Voice == logline.Stdout && !s.testFailedAt.IsZero() && p.now().Sub(s.testFailedAt) <= time.Second {
		added.Signals |= classify.SignalFailed // cargo's error has come first
	}
	u.add(p, added)
	u.Last, u.Closed, u.Job.TicksLeft = p.now(), false, quietTicks
	s.noteFault(p.now(), u, line)
}

// addError takes an error that shows no fault, as a sign that the fault before it was fatal.
func (u *unattributedFailure) addError(p *Parser, line *classify.Line) {
	// Another job's compile error must not make a warning look fatal.
	if _, rank := line.Cause(); !u.failed() && (u.Closed || rank == classify.RankCrate) {
		return
	}
	added := *line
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
func (u *unattributedFailure) add(p *Parser, line classify.Line) {
	u.StdoutOnly = u.StdoutOnly && line.Voice == logline.Stdout && !showsError(&line)
	line.Signals &= classify.SignalFailed | classify.SignalSandbox | classify.SignalRustwide
	u.Job.Current.Add(&line, p.now)
	u.Job.Current.Signals |= classify.SignalRustwide
	u.Job.Current.Packages = classify.Packages{}
}

func (s *stream) startFailure(p *Parser, line *classify.Line) *unattributedFailure {
	u := &unattributedFailure{Job: jobState{Line: line.Line}, Candidates: s.candidates(), StdoutOnly: true}
	s.addFailure(p, u)
	return u
}

func (s *stream) addFailure(p *Parser, u *unattributedFailure) {
	if len(s.Unattributed) == maxUnattributed {
		s.Unattributed[0].report(p)
		s.Unattributed = slices.Delete(s.Unattributed, 0, 1)
	}
	s.Unattributed = append(s.Unattributed, u)
}

// mayBeFromSandbox is false if the failure names a path that only the agent writes, or is
// git's and names none of a sandbox.
func (u *unattributedFailure) mayBeFromSandbox() bool {
	c := u.Job.Explain()
	return c.Area != crater.AreaWorkspace || !classify.OutsideSandbox(c.Path) && (rustwide.InSandbox(c.Path) || !c.FromGit())
}

func (u *unattributedFailure) failed() bool { return !u.StdoutOnly && u.Job.Current.Failed() }

// hasSandboxPath reports that the file which the disk refused was a sandbox's.
func (u *unattributedFailure) hasSandboxPath() bool { return rustwide.InSandbox(u.Job.Explain().Path) }

// mayExplainLabel reports whether the failure may be the cause behind rustwide's general error for a
// step. Only one of cargo's fetch can be: the check of a manifest logs no output.
func (u *unattributedFailure) mayExplainLabel(label classify.Explanation) bool {
	c := u.Job.Explain()
	ofManifest := slices.ContainsFunc(label.Evidence, func(e crater.Evidence) bool { return strings.Contains(e.Text, "Cargo.toml") })
	return !ofManifest && (c.Git != "" || rustwide.InToolHome(c.Path))
}

// differs reports whether a fault is neither this failure nor a likely symptom of it.
func (u *unattributedFailure) differs(line *classify.Line) bool {
	c := u.Job.Explain()
	if rustwide.InSandbox(c.Path) && classify.OutsideSandbox(line.Path) || classify.OutsideSandbox(c.Path) && rustwide.InSandbox(line.Path) {
		return true
	}
	own := c.Cause
	cause, _ := line.Cause()
	return own != cause && (own == crater.CauseOutOfMemory || cause == crater.CauseOutOfMemory) && own != crater.CauseCompilerCrash && cause != crater.CauseCompilerCrash
}

func (u *unattributedFailure) unreported() bool { return u.failed() && !u.Explained && u.ID == "" }

func (u *unattributedFailure) report(p *Parser) {
	if u.unreported() {
		f := crater.Finding{Job: crater.Job{Candidates: u.Candidates}, Replaces: u.Replaces}
		if !u.OtherFailed {
			f.Sandbox = u.Sandbox
		}
		u.ID = p.report(&u.Job, f)
	}
}

func (s *stream) candidates() []string {
	crates := slices.Collect(maps.Values(s.BeforeGap))
	for _, w := range s.Assignments {
		if w.Job.Crate != "" {
			crates = append(crates, w.Job.Crate)
		}
	}
	slices.Sort(crates)
	return slices.Compact(crates)
}

// goesOn reports that the command which failed has yet to end.
func (s *stream) goesOn(u *unattributedFailure) bool {
	running := func(box *sandbox) bool { return box.Step.InSandbox() && box.Line < u.Job.Line }
	return u.checkingOut() || u.Draining && u.Sandbox == "" && slices.ContainsFunc(s.Sandboxes, running)
}

// expire reports the failures that were not attributed in time.
func (s *stream) expire(p *Parser, lineNumber int) {
	due := func(u *unattributedFailure) bool {
		quiet := p.now().Sub(u.Last)
		// A checkout can have any number of lines.
		late := quiet > attributeTime || lineNumber-u.Job.Line >= attributeLines && !u.fromCheckout()
		return late && (quiet >= commandTime || !s.goesOn(u))
	}
	if !slices.ContainsFunc(s.Unattributed, due) {
		return
	}
	// A chain that is still open may be about one of them.
	for _, w := range s.Assignments {
		if w.ChainStarted {
			s.endChain(w)
		}
	}
	s.Unattributed = slices.DeleteFunc(s.Unattributed, func(u *unattributedFailure) bool {
		if due(u) {
			u.report(p)
			return true
		}
		return false
	})
}

// beforeSandbox reports that the job was seen to begin, and has made no sandbox since.
func (w *assignment) beforeSandbox() bool {
	job := &w.Job
	return w.Name != "" && job.Crate != "" && (job.Attempts > 0 || job.Toolchain == "") && job.Current.Signals&classify.SignalSandbox == 0
}

// mayOwn reports whether a failure can be that of a job whose attempt has just failed.
func (s *stream) mayOwn(w *assignment, u *unattributedFailure) bool {
	othersBuild := slices.ContainsFunc(s.Assignments, func(other *assignment) bool {
		return other != w && other.Job.Current.Signals&classify.SignalSandbox != 0
	})
	switch {
	case u.Job.Line < w.Job.Line, u.Sandbox != "", u.Draining && othersBuild, !w.mayCheckOut() && u.fromCheckout():
		return false
	case w.beforeSandbox() && (u.hasSandboxPath() || othersBuild && u.mayBeFromSandbox()):
		return false
	}
	return u.failed() || w.Job.Current.Signals&classify.SignalFailed != 0 && !u.StdoutOnly
}

// borrowCause merges the oldest failure that fits into a job that shows no cause itself, and
// reports whether there was one. Out-of-memory failures come last, since crater counts those
// as a result and seldom as a failed task.
func (s *stream) borrowCause(w *assignment, own classify.Explanation) bool {
	fits := func(u *unattributedFailure) bool {
		return s.mayOwn(w, u) && u.failed() && (own.Rank == 0 || u.mayExplainLabel(own))
	}
	i := slices.IndexFunc(s.Unattributed, func(u *unattributedFailure) bool {
		return fits(u) && u.Job.Explain().Cause != crater.CauseOutOfMemory
	})
	if i < 0 {
		i = slices.IndexFunc(s.Unattributed, fits)
	}
	if i >= 0 {
		w.merge(s.Unattributed[i])
	}
	return i >= 0
}

func (w *assignment) merge(u *unattributedFailure) {
	w.Job.Current.Explanations = append(w.Job.Current.Explanations, u.Job.Current.Explanations...)
	w.Job.Current.Signals |= u.Job.Current.Signals
}

// attribute ties the recent failures to a job whose attempt has just failed. The job takes
// the first that has its cause, and any others count as explained.
func (s *stream) attribute(w *assignment) {
	if w.FailureKnown {
		return
	}
	attempt := &w.Job.Current
	own := attempt.Explain()
	if own.Rank == 0 || own.Rank == classify.RankLabel {
		if !s.borrowCause(w, own) {
			return
		}
		own = attempt.Explain()
	}
	s.Unattributed = slices.DeleteFunc(s.Unattributed, func(u *unattributedFailure) bool {
		c := u.Job.Explain()
		// "sandbox container could not be created" leaves the reason to Docker.
		givesReason := own.Cause == crater.CauseDocker && c.Cause == crater.CauseDiskFull && c.Area == crater.AreaDocker
		if !s.mayOwn(w, u) || c.Cause != own.Cause && !givesReason {
			return false
		}
		if w.TookFailure {
			u.Explained = true
			return false
		}
		if givesReason {
			attempt.Explanations = append(attempt.Explanations, u.Job.Current.Explanations...)
		}
		w.TookFailure, w.Replaces = true, cmp.Or(w.Replaces, u.ID)
		return true
	})
}
