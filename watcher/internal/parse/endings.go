package parse

// This file gives a failure whose lines name no job to the sandbox whose command ends
// next. Commands that passed end meanwhile too, so each "Finished" line excuses one ending.

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// endsWithin is how long after its last line a command's end is logged.
const endsWithin = 3 * time.Second

// endingState is what the output so far says of the commands that are about to end.
type endingState struct {
	// FinishedUntil has an entry for each "Finished" line that no ending has taken: when it expires.
	FinishedUntil []time.Time `json:"finished,omitempty"`
	// TestsBuilding counts the `cargo test` commands that have yet to print "Finished". They
	// print it long before they end.
	TestsBuilding int `json:"tests,omitempty"`
	// FinishedAt is when the latest "Finished" was logged, even if an ending has taken it.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	crateErrors
	// SharedFault is the latest fault that can hit many jobs at once. Their lines run together into
	// one failure, so Victims counts those lines, less the jobs that have been given the fault.
	SharedFault *unattributedFailure `json:"shared,omitempty"`
	Victims     int                  `json:"victims,omitempty"`
	// EndedCheckout is the failure of the latest checkout that git has given up.
	EndedCheckout *unattributedFailure `json:"checkout,omitempty"`
}

// noteFinished takes a "Finished" that belongs to no known job.
func (e *endingState) noteFinished(now time.Time) {
	e.FinishedAt = now
	expires := now.Add(attributeTime)
	if e.TestsBuilding > 0 {
		e.TestsBuilding, expires = e.TestsBuilding-1, now.Add(endsWithin)
	}
	e.FinishedUntil = append(e.FinishedUntil[max(len(e.FinishedUntil)-MaxInFlight+1, 0):], expires)
}

// noteFault makes u the shared fault, if the line shows one that can hit many jobs.
func (e *endingState) noteFault(now time.Time, u *unattributedFailure, line *classify.Line) {
	if cause, _ := line.Cause(); line.Warning || !u.mayBeFromSandbox() || (cause != crater.CauseDiskFull && cause != crater.CauseHostFault) {
		return
	}
	if e.SharedFault == nil || now.Sub(e.SharedFault.Last) > endsWithin {
		e.Victims = 0
	}
	e.SharedFault, e.Victims = u.copyAt(line.Line), min(e.Victims+1, maxUnattributed)
}

// copyAt returns a copy of the failure, for another job.
func (u *unattributedFailure) copyAt(lineNumber int) *unattributedFailure {
	c := u.Job.Explain()
	c.At = u.Last
	attempt := classify.Attempt{Explanations: []classify.Explanation{c}, Signals: u.Job.Current.Signals}
	return &unattributedFailure{
		Job: jobState{Line: lineNumber, History: classify.History{Current: attempt}}, Candidates: u.Candidates, Last: u.Last,
		OtherEnded: u.OtherEnded, otherPassedAt: u.otherPassedAt,
	}
}

// reportGuess reports that the failure may be this sandbox's too. The guess counts only if the engine
// says that its command failed.
func (u *unattributedFailure) reportGuess(p *Parser, box *sandbox, lineNumber int) {
	if p.live() {
		guess := u.copyAt(lineNumber)
		guess.Sandbox, guess.Job.Current.Explanations[0].Guessed = box.ID, true
		guess.report(p)
	}
}

// takeFinished reports whether the command that has ended is one that printed "Finished".
func (e *endingState) takeFinished(now time.Time) bool {
	e.FinishedUntil = slices.DeleteFunc(e.FinishedUntil, now.After)
	if len(e.FinishedUntil) == 0 {
		return false
	}
	e.FinishedUntil = e.FinishedUntil[1:]
	return true
}

// failureDuring returns the failure that may be that of a command which has just ended.
func (s *stream) failureDuring(now time.Time, box *sandbox, lineNumber int) *unattributedFailure {
	for _, u := range s.Unattributed {
		if u.Sandbox == "" && u.failed() && u.mayBeFromSandbox() && u.Job.Line > box.Line {
			return u
		}
	}
	if u := s.SharedFault; u != nil && s.Victims > 0 && u.Job.Line > box.Line && now.Sub(u.Last) <= endsWithin {
		return u.copyAt(lineNumber)
	}
	return nil
}

// endCommand decides whether a build or a test that has just ended is the one that failed.
func (s *stream) endCommand(p *Parser, box *sandbox, lineNumber int) {
	step, now := box.Step, p.now()
	box.Step = ""
	if step != classify.StepBuild && step != classify.StepTest {
		return
	}
	s.blameCrateForUnexplained()
	u, w := s.failureDuring(now, box, lineNumber), s.ownerOf(box)
	if w != nil && (w.CrateError || w.FailureKnown) {
		return
	}
	crateError := s.mayEndInCrateError(now, box)
	// A test run fails with an error of its own, and a build passes with "Finished".
	mayHavePassed := box.StepUnknown || step == classify.StepTest && !crateError || step == classify.StepBuild && s.takeFinished(now)
	switch shared := s.SharedFault; {
	case u == nil:
		// More jobs may have failed of one fault than there were lines to count.
		if shared != nil && shared.Job.Line > box.Line && now.Sub(shared.Last) <= attributeTime && !crateError {
			shared.reportGuess(p, box, lineNumber)
		}
	case mayHavePassed:
		// The two ends may have been logged in the other order. The engine knows.
		if now.Sub(u.Last) <= endsWithin {
			u.OtherEnded, u.otherPassedAt = true, now
			if shared != nil {
				shared.OtherEnded, shared.otherPassedAt = true, now
			}
		}
		if !crateError {
			u.reportGuess(p, box, lineNumber)
		}
	case crateError: // the fault or the crate's error may have ended it, and both give the same exit code
		u.OtherEnded, u.OtherFailed = true, true
	default:
		// A live log keeps its doubt however old it is, since the engine can settle it.
		stillInDoubt := u.OtherEnded && (p.live() || now.Sub(u.otherPassedAt) < endsWithin)
		u.OtherEnded = stillInDoubt || u.OtherFailed || now.Sub(s.FinishedAt) < endsWithin
		s.tieToSandbox(p, u, box, lineNumber)
		if w != nil {
			s.takeFailureOf(box, w)
		}
	}
}

// tieToSandbox notes that a sandbox's command ended with this failure.
func (s *stream) tieToSandbox(p *Parser, u *unattributedFailure, box *sandbox, lineNumber int) {
	s.Victims = max(s.Victims-1, 0)
	if !slices.Contains(s.Unattributed, u) {
		s.addFailure(p, u)
	}
	u.Sandbox, u.Closed, u.Explained = box.ID, true, false
	if u.OtherFailed {
		return
	}
	if !u.OtherEnded {
		u.Candidates = nil
		for _, name := range box.Workers {
			if w := s.byName(name); w != nil && w.Job.Crate != "" {
				u.Candidates = append(u.Candidates, w.Job.Crate)
			}
		}
		slices.Sort(u.Candidates)
	}
	if u.ID != "" { // it is reported again, with its sandbox
		u.Replaces, u.ID, u.Job.Line = u.ID, "", lineNumber
	}
	u.Job.TicksLeft = quietTicks
}

// takeFailureOf gives a job the failure that its sandbox ended in, if that is beyond doubt.
func (s *stream) takeFailureOf(box *sandbox, w *assignment) {
	s.take(w, func(u *unattributedFailure) bool { return u.Sandbox == box.ID && !u.OtherEnded })
}

// failedToCreate gives Docker's error to a job whose `docker create` made no container.
func (s *stream) failedToCreate(w *assignment) {
	if w.Job.Current.Signals&classify.SignalFailed != 0 {
		return
	}
	s.take(w, func(u *unattributedFailure) bool {
		c := u.Job.Explain()
		fromDocker := c.Cause == crater.CauseDocker || c.Area == crater.AreaDocker && u.Job.Current.Signals&classify.SignalSandbox == 0
		return fromDocker && u.Sandbox == "" && u.Job.Line > w.Job.Line && u.failed()
	})
}

func (s *stream) take(w *assignment, is func(*unattributedFailure) bool) {
	i := slices.IndexFunc(s.Unattributed, is)
	if i < 0 {
		return
	}
	u := s.Unattributed[i]
	s.Unattributed = slices.Delete(s.Unattributed, i, i+1)
	w.merge(u)
	w.Job.Current.Signals |= classify.SignalFailed
	w.Replaces = cmp.Or(w.Replaces, u.ID, u.Replaces)
	w.TookFailure, w.FailureKnown, w.Job.TicksLeft = true, true, quietTicks
}

// pickIfAllFailed picks the first of a job's possible sandboxes if all have failed, since
// the job has then failed whichever is its own. Otherwise it returns them all.
func (s *stream) pickIfAllFailed(boxes []*sandbox) []*sandbox {
	for _, box := range boxes {
		if !slices.ContainsFunc(s.Unattributed, func(u *unattributedFailure) bool { return u.Sandbox == box.ID && !u.OtherEnded }) {
			return boxes
		}
	}
	return boxes[:1]
}
