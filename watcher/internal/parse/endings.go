package parse

// This file gives a failure whose lines name no job to the sandbox whose command ends
// next. Other commands end meanwhile, so each "Finished" is set against one ending.

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// endsWithin is how long after its last line a command's end is logged.
const endsWithin = 3 * time.Second

// endings is what the output so far says of the commands that are about to end.
type endings struct {
	// Finished holds when each unmatched "Finished" lapses. Tests counts the `cargo test`
	// commands that have yet to print theirs, which comes long before their end.
	Finished []time.Time `json:"finished,omitempty"`
	Tests    int         `json:"tests,omitempty"`
	// FinishedAt is when the latest was logged, which another ending may have taken.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	ownErrors
	// Shared is the latest fault that hits many jobs at once, and Victims how many more lines
	// have shown it. Their lines run together, and so make one failure.
	Shared  *unattributedFailure `json:"shared,omitempty"`
	Victims int                  `json:"victims,omitempty"`
}

// noteFinished takes a "Finished" that belongs to no known job.
func (e *endings) noteFinished(now time.Time) {
	e.FinishedAt = now
	lapses := now.Add(attributeTime)
	if e.Tests > 0 {
		e.Tests, lapses = e.Tests-1, now.Add(endsWithin)
	}
	e.Finished = append(e.Finished[max(len(e.Finished)-MaxInFlight+1, 0):], lapses)
}

// noteFault takes a line of u's that shows a fault.
func (e *endings) noteFault(now time.Time, u *unattributedFailure, s *classify.Line) {
	if cause, _ := s.Cause(); s.Warning || !u.maySandbox() || (cause != crater.CauseDiskFull && cause != crater.CauseHostFault) {
		return
	}
	if e.Shared == nil || now.Sub(e.Shared.Last) > endsWithin {
		e.Victims = 0
	}
	e.Shared, e.Victims = u.again(s.Line), min(e.Victims+1, maxUnattributed)
}

// again returns the same failure, for another job.
func (u *unattributedFailure) again(line int) *unattributedFailure {
	c := u.Job.Explain()
	c.At = u.Last
	attempt := classify.Attempt{Explanations: []classify.Explanation{c}, Signals: u.Job.Current.Signals}
	return &unattributedFailure{
		Job: jobState{Line: line, History: classify.History{Current: attempt}}, Candidates: u.Candidates, Last: u.Last,
		BesidePass: u.BesidePass, passedAt: u.passedAt,
	}
}

// suspect reports the failure as a sandbox's too, if the engine should say that its command failed.
func (u *unattributedFailure) suspect(p *Parser, box *sandbox, line int) {
	if p.live() {
		guess := u.again(line)
		guess.Sandbox, guess.Job.Current.Explanations[0].Guessed = box.ID, true
		guess.report(p)
	}
}

// takeFinished reports whether the command that has ended is one that printed "Finished".
func (e *endings) takeFinished(now time.Time) bool {
	e.Finished = slices.DeleteFunc(e.Finished, now.After)
	if len(e.Finished) == 0 {
		return false
	}
	e.Finished = e.Finished[1:]
	return true
}

// faultDuring returns the failure that may be that of a command which has just ended.
func (m *stream) faultDuring(now time.Time, box *sandbox, line int) *unattributedFailure {
	for _, u := range m.Unattributed {
		if u.Sandbox == "" && u.failed() && u.maySandbox() && u.Job.Line > box.Line {
			return u
		}
	}
	if s := m.Shared; s != nil && m.Victims > 0 && s.Job.Line > box.Line && now.Sub(s.Last) <= endsWithin {
		return s.again(line)
	}
	return nil
}

// endCommand decides whether a build or a test that has just ended is the one that failed.
func (m *stream) endCommand(p *Parser, box *sandbox, line int) {
	step, now := box.Step, p.now()
	box.Step = ""
	if step != classify.StepBuild && step != classify.StepTest {
		return
	}
	m.closeOpenFailure()
	u, w := m.faultDuring(now, box, line), m.ownerOf(box)
	if w != nil && (w.OwnError || w.Settled) {
		return
	}
	ownError := m.mayEndInOwnError(now, box)
	passed := box.StepUnknown || step == classify.StepTest && !ownError || step == classify.StepBuild && m.takeFinished(now)
	switch shared := m.Shared; {
	case u == nil:
		// More jobs may have failed of one fault than there were lines to count.
		if shared != nil && shared.Job.Line > box.Line && now.Sub(shared.Last) <= attributeTime && !ownError {
			shared.suspect(p, box, line)
		}
	case passed:
		// The two ends may have been logged in the other order. The engine knows.
		if now.Sub(u.Last) <= endsWithin {
			u.BesidePass, u.passedAt = true, now
			if shared != nil {
				shared.BesidePass, shared.passedAt = true, now
			}
		}
		if !ownError {
			u.suspect(p, box, line)
		}
	case ownError: // either may be this one's, and both end in the same exit code
		u.BesidePass, u.BesideFailure = true, true
	default:
		// A live log keeps its doubt however old it is, since the engine can settle it.
		stillInDoubt := u.BesidePass && (p.live() || now.Sub(u.passedAt) < endsWithin)
		u.BesidePass = stillInDoubt || u.BesideFailure || now.Sub(m.FinishedAt) < endsWithin
		m.endedIn(p, u, box, line)
		if w != nil {
			m.takeFailureOf(box, w)
		}
	}
}

// endedIn notes that a failure was the last word of a sandbox's command.
func (m *stream) endedIn(p *Parser, u *unattributedFailure, box *sandbox, line int) {
	m.Victims = max(m.Victims-1, 0)
	if !slices.Contains(m.Unattributed, u) {
		m.keep(p, u)
	}
	u.Sandbox, u.Closed, u.Explained = box.ID, true, false
	if u.BesideFailure {
		return
	}
	if !u.BesidePass {
		u.Candidates = nil
		for _, name := range box.Workers {
			if w := m.byName(name); w != nil && w.Job.Crate != "" {
				u.Candidates = append(u.Candidates, w.Job.Crate)
			}
		}
		slices.Sort(u.Candidates)
	}
	if u.ID != "" { // it is reported again, with its sandbox
		u.Replaces, u.ID, u.Job.Line = u.ID, "", line
	}
	u.Job.TicksLeft = quietTicks
}

// takeFailureOf gives a job the failure that its sandbox ended in, if that is beyond doubt.
func (m *stream) takeFailureOf(box *sandbox, w *assignment) {
	m.take(w, func(u *unattributedFailure) bool { return u.Sandbox == box.ID && !u.BesidePass })
}

// failedToCreate gives a job whose `docker create` made nothing what Docker has said.
func (m *stream) failedToCreate(w *assignment) {
	if w.Job.Current.Signals&classify.SignalFailed != 0 {
		return
	}
	m.take(w, func(u *unattributedFailure) bool {
		c := u.Job.Explain()
		fromDocker := c.Cause == crater.CauseDocker || c.Area == crater.AreaDocker && u.Job.Current.Signals&classify.SignalSandbox == 0
		return fromDocker && u.Sandbox == "" && u.Job.Line > w.Job.Line && u.failed()
	})
}

func (m *stream) take(w *assignment, is func(*unattributedFailure) bool) {
	i := slices.IndexFunc(m.Unattributed, is)
	if i < 0 {
		return
	}
	u := m.Unattributed[i]
	m.Unattributed = slices.Delete(m.Unattributed, i, i+1)
	w.merge(u)
	w.Job.Current.Signals |= classify.SignalFailed
	w.Replaces = cmp.Or(w.Replaces, u.ID, u.Replaces)
	w.Attributed, w.Settled, w.Job.TicksLeft = true, true, quietTicks
}

// narrowByFailure picks a job's sandbox among several if all have failed, so that it makes no difference.
func (m *stream) narrowByFailure(boxes []*sandbox) []*sandbox {
	for _, box := range boxes {
		if !slices.ContainsFunc(m.Unattributed, func(u *unattributedFailure) bool { return u.Sandbox == box.ID && !u.BesidePass }) {
			return boxes
		}
	}
	return boxes[:1]
}
