package parse

// This file keeps a checkout that fails as one failure. Git goes on through every file, with a line
// for each that it cannot write. That can take minutes, and other workers' lines come between.

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

func (u *unattributedFailure) fromCheckout() bool { return u.Job.Explain().FromCheckout() }

// checkingOut reports that git has yet to say that the checkout is over.
func (u *unattributedFailure) checkingOut() bool { return !u.Closed && u.fromCheckout() }

// mayCheckOut is false for a registry's crate, whose name has no slash.
func (w *assignment) mayCheckOut() bool {
	return (w.Job.Crate == "" || strings.Contains(w.Job.Crate, "/")) && w.Job.Current.Signals&classify.SignalSandbox == 0
}

// mayShareEndedCheckout reports that two checkouts may have failed at once, and the first to end took the lines of both.
func (s *stream) mayShareEndedCheckout(now time.Time) bool {
	ended := s.EndedCheckout
	if ended == nil || now.Sub(ended.Last) > attributeTime {
		return false
	}
	ranBeside := func(w *assignment) bool { return w.mayCheckOut() && !w.TookFailure && w.Job.Line < ended.Job.Line }
	return slices.ContainsFunc(s.Assignments, ranBeside)
}

// addToCheckout reports whether the line was a failing checkout's. The failure is not
// reported before git ends, since only then does the agent name its job.
func (s *stream) addToCheckout(p *Parser, line *classify.Line) bool {
	fails, ends := line.FailsCheckout(), line.EndsCheckout()
	if !fails && !ends {
		return false
	}
	var u *unattributedFailure
	switch i := slices.IndexFunc(s.Unattributed, (*unattributedFailure).checkingOut); {
	case i >= 0:
		u = s.Unattributed[i]
	case fails:
		u = s.startFailure(p, line)
	case line.EndsCheckoutWithoutReason() && s.mayShareEndedCheckout(p.now()):
		// The copy keeps its line, so that no job which began later can own it.
		u = s.EndedCheckout.copyAt(s.EndedCheckout.Job.Line)
		u.Candidates, u.Last, u.Closed, u.Job.TicksLeft = s.candidates(), p.now(), true, quietTicks
		s.addFailure(p, u)
		return true
	default:
		return false
	}
	u.add(p, *line)
	u.Last = p.now()
	if ends {
		u.Closed, u.Job.TicksLeft = true, quietTicks
		s.EndedCheckout = u.copyAt(line.Line)
	}
	return true
}
