package guard

import (
	"time"
)

const (
	// recoveryMargin is how far under its hold mark a disk must stay to have recovered.
	recoveryMargin = 0.05
	// earnBack is how many seconds without a hold earn one back.
	earnBack = 20
	// allWaitingLimit is how long a pass gets to free what the last job has released.
	allWaitingLimit = 5 * time.Second
)

// holdAllowance keeps a disk that stays tight from stalling the host for nothing.
//
// A hold is a bet that running jobs will free room. The holds for one disk share
// one limit, and earn it back slowly. Once that is spent, or no job is left running,
// the bet is lost: the disk gets no more until it has recovered or half its room
// is gone. A full disk always gets its hold, since a new job would fail.
type holdAllowance struct {
	spent time.Duration
	// futile is set once the bet is lost, and room is the share that was left then.
	futile bool
	room   float64
	// nearMarkAt is when the disk was last within recoveryMargin of its mark, and
	// hopefulAt when there was last a reason to expect room.
	nearMarkAt, hopefulAt time.Time
}

// wantsHold returns the pressure for which the disk asks that new jobs wait.
func (g *Guard) wantsHold(now time.Time, r Reading, hold holdState) pressure {
	a, limit := &g.allowance, g.settings.HoldLimit
	level, used := pressureOn(r.Disk.Value, r.Levels, hold.on), r.Disk.Value.Writable().Used()
	if used >= r.Levels.Hold-recoveryMargin {
		a.nearMarkAt = now
	}
	if !hold.allWaiting || g.passes.removedAt.After(a.hopefulAt) {
		a.hopefulAt = now
	}
	recovered := a.nearMarkAt.Before(now) && (!a.futile || used < r.Levels.High || now.Sub(a.nearMarkAt) >= limit)
	switch {
	case recovered, a.futile && level == tight && 1-used < a.room/2:
		a.spent, a.futile = 0, false
	case a.futile:
	case level == roomy || !hold.on:
		a.spent = max(a.spent-hold.elapsed/earnBack, 0)
	default:
		a.spent += hold.held
	}
	nothingToWaitFor := now.Sub(a.hopefulAt) >= allWaitingLimit && g.task != pruning
	if level != roomy && !a.futile && (a.spent >= limit || hold.justExpired || nothingToWaitFor) {
		a.futile, a.room = true, 1-used
	}
	if level == tight && a.futile {
		return roomy
	}
	return level
}
