package guard

// This file has the two limits of a hold. The budget keeps one job under crater's time-out, and must
// be whole again soon for the next full disk. The allowance keeps the host at work, and returns slowly.

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
)

// holdBudget bounds the time for which new jobs are made to wait.
//
// One job takes cargo's lock several times, so separate holds can add up for
// it. They therefore share one budget, limit, which is renewed only after a
// rest in which every job that waited has got through.
type holdBudget struct {
	limit time.Duration

	on    bool
	spent time.Duration
	last  time.Time // the previous step
	ended time.Time // when the last hold, and the fetches behind it, ended
}

// exhausted reports that the budget is used up.
func (h *holdBudget) exhausted() bool { return h.spent >= h.limit }

// step says whether to hold from now on. held reports that the lock is in
// hand, and waiting that a job which an earlier hold delayed is still fetching.
func (h *holdBudget) step(now time.Time, worst pressure, held, waiting bool) bool {
	if h.on && held {
		h.spent += now.Sub(h.last)
	}
	if h.on || waiting {
		h.ended = now
	} else if now.Sub(h.ended) >= h.limit/6 {
		h.spent = 0
	}
	h.last = now
	h.on = worst != roomy && !h.exhausted()
	return h.on
}

// prolong keeps jobs waiting past the limit, for as long as that is safe.
func (h *holdBudget) prolong() bool {
	h.on = h.spent < longestHold
	return h.on
}

// holdAllowance keeps a disk that stays tight from stalling the host for nothing.
//
// A hold is a bet that running jobs will free room. The holds for one disk share
// one limit, and earn it back slowly. Once that is spent, or no job is left running,
// the bet is lost: the disk gets no more until it has recovered or half its room
// is gone. A full disk always gets its hold, since a new job would fail.
type holdAllowance struct {
	spent time.Duration
	// gaveUp is set once the bet is lost, and room is the share that was left then.
	gaveUp bool
	room   float64
	// nearMarkAt is when the disk was last within muchFuller of its mark, and
	// lastProgressAt when there was last a reason to expect room.
	nearMarkAt, lastProgressAt time.Time
}

// wantsHold returns the pressure for which the disk asks that new jobs wait.
func (g *Guard) wantsHold(now time.Time, r snapshot.Disk, hold holdState) pressure {
	a, limit := &g.allowance, g.settings.HoldLimit
	level, used := pressureOn(r.Reading.Value, r.Levels, hold.on), r.Reading.Value.Writable().Used()
	if used >= r.Levels.Hold-muchFuller {
		a.nearMarkAt = now
	}
	if !hold.allWaiting || g.passes.removedAt.After(a.lastProgressAt) {
		a.lastProgressAt = now
	}
	recovered := a.nearMarkAt.Before(now) && (!a.gaveUp || used < r.Levels.High || now.Sub(a.nearMarkAt) >= limit)
	switch {
	case recovered, a.gaveUp && level == tight && 1-used < a.room/2:
		a.spent, a.gaveUp = 0, false
	case a.gaveUp:
	case level == roomy || !hold.on:
		a.spent = max(a.spent-hold.elapsed/(2*restFactor), 0)
	default:
		a.spent += hold.held
	}
	nothingToWaitFor := now.Sub(a.lastProgressAt) >= settleTime/2 && g.task != pruning
	if level != roomy && !a.gaveUp && (a.spent >= limit || hold.justExpired || nothingToWaitFor) {
		a.gaveUp, a.room = true, 1-used
	}
	if level == tight && a.gaveUp {
		return roomy
	}
	return level
}
