package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// passHistory is what a filesystem's last passes say about the next.
type passHistory struct {
	// progressAt is when a pass last began, removed something or ended.
	progressAt time.Time
	removedAt  time.Time
	// lastWhole is the last pass that did all it could.
	lastWhole struct{ began, ended time.Time }
	// onlyPlanned reports that the last pass changed nothing, and planned is what it would have freed.
	onlyPlanned bool
	planned     plan.Space
	// took leaves out the wait for cargo's lock, which costs the host nothing and
	// says nothing of the next pass.
	took time.Duration
	// fillRate is how fast jobs write, as far as removals let that be seen.
	fillRate float64
	// misses counts the passes in a row that left the disk over its high mark.
	misses  int
	retryAt time.Time
	// leftAt is the share in use after the last pass. A dry run leaves the disk as
	// it found it.
	leftAt  float64
	failure string // the last pass's error
	// stopped is set once the pass that runs has been told to stop.
	stopped bool
}

// timeToAllow is how long the next pass may need.
func (h *passHistory) timeToAllow() time.Duration { return max(2*h.took, settleTime) }

// PruneResult is how a Prune ended.
type PruneResult struct {
	// After is zero if the disk could not be measured.
	After probes.Disk
	// Removed reports that something went, or in a dry run would have.
	Removed bool
	// OnlyPlanned reports a pass that was not allowed to change anything, and Planned is what it would have freed.
	OnlyPlanned bool
	Planned     plan.Space
	// Waited is the part of the pass that went on waiting for cargo's lock.
	Waited time.Duration
	// Problem says why the pass could not finish.
	Problem string
}

// trigger says why the disk needs a prune, if it does, and keeps track of how
// long it has been over its mark.
func (g *Guard) trigger(now time.Time) plan.Trigger {
	r := g.reading
	trigger := plan.Start(r.Reading.Value, r.Levels, g.limit(), r.FillRate(), g.passes.timeToAllow())
	g.jobFailed = (g.jobFailed || !g.crowded.since.IsZero()) && r.Reading.Value.Used() > r.Levels.Low
	if trigger == plan.NoTrigger && g.jobFailed {
		trigger = plan.JobFailed
	}
	if trigger != plan.OverMark {
		g.overSince, g.passes.misses = time.Time{}, 0
	} else if g.overSince.IsZero() {
		g.overSince = now
	}
	return trigger
}

// readingIsStale reports a reading from before the last pass ended.
func (g *Guard) readingIsStale() bool { return g.reading.Reading.At.Before(g.passes.progressAt) }

// trackFillRate keeps the rate from before a removal for as long as that removal
// hides from the readings what jobs write.
func (g *Guard) trackFillRate(now time.Time) {
	if h := &g.passes; now.Sub(h.removedAt) > plan.RateWindow || g.reading.FillRate() > h.fillRate {
		h.fillRate = g.reading.FillRate()
	}
}

// pruneDue reports that the back-off is over, or is cut short. A disk that is
// running out is tried often, since each job that ends releases what it pinned.
func (g *Guard) pruneDue(now time.Time) bool {
	h, r := &g.passes, g.reading
	used, rested := r.Reading.Value.Used(), now.Sub(h.progressAt)
	switch {
	case g.readingIsStale():
		return false
	case !now.Before(h.retryAt):
		return true
	case h.failure == "" && g.awaitsPass(now):
		return true
	case h.onlyPlanned:
		return used-h.leftAt >= muchFuller
	case g.runningOut(), now.Sub(g.freedAt) < settleTime:
		return rested > min(max(h.took, plan.Retry(0)), moment)
	case g.limit() < 1 && r.Reading.Value.BytesUsed() >= g.limit()-noise && rested > 2*moment:
		return true
	}
	return rested > h.took && used-h.leftAt >= noise
}

// awaitsPass reports that a job or the host cannot be judged before another pass.
func (g *Guard) awaitsPass(now time.Time) bool {
	began := g.passes.lastWhole.began
	forJob := !g.crowded.since.IsZero() && now.After(g.triedFrom()) && !began.After(g.triedFrom())
	return forJob || !g.full.since.IsZero() && !began.After(g.full.since) || !began.After(g.freedAt) && !g.freedAt.IsZero()
}

// runningOut reports a disk that is near full, or that is rising and would be past
// its limit before a pass could end.
func (g *Guard) runningOut() bool {
	r := g.reading
	used, rise := r.Reading.Value.Used(), g.passes.fillRate*g.passes.timeToAllow().Seconds()
	return r.Full() || used >= max(r.Levels.Hold-holdSlack, r.Levels.High) || (rise >= noise && used+rise > g.limit())
}

func (g *Guard) startPrune(now time.Time, trigger plan.Trigger) {
	g.task, g.taskBegan = pruning, now
	g.jobFailed, g.episode.pruned = false, true
	g.passes.progressAt, g.passes.leftAt = now, g.reading.Reading.Value.Used()
	if g.repair.running { // it is in the way, and is made up later
		g.out.Add(effect.StopRepair{})
	}
	g.out.Add(effect.Prune{Disk: g.disk, Trigger: trigger, ReserveShare: g.reserveShare(), Limit: g.limit(), FillRate: g.passes.fillRate})
}

// Removed takes one action of the Prune that runs.
func (g *Guard) Removed(now time.Time, action incident.Action) []effect.Effect {
	if action.Error == "" {
		g.passes.progressAt, g.passes.removedAt = now, now
	}
	return []effect.Effect{effect.RecordAction{Resource: g.disk, Cause: incident.DiskPressure, Action: action, Freed: true}}
}

// PruneDone takes the end of a Prune, and sets the back-off before the next.
func (g *Guard) PruneDone(now time.Time, result PruneResult) []effect.Effect {
	h := &g.passes
	g.task, g.reserve.dueAt = noTask, time.Time{}
	h.progressAt, h.took, h.retryAt = now, max(now.Sub(g.taskBegan)-result.Waited, 0), now
	if h.stopped { // it shows nothing of what a pass can do
		h.stopped, g.repair.due = false, true // a repair empties the trash
		return nil
	}
	if result.Problem == "" {
		h.lastWhole.began, h.lastWhole.ended = g.taskBegan, now
	}
	if g.episode != nil {
		g.episode.passEnded = true
	}
	if result.After.Used() >= g.reading.Levels.High || result.Problem != "" {
		h.misses++
	} else {
		h.misses = 0
	}
	h.onlyPlanned, h.planned = result.OnlyPlanned, result.Planned
	if h.onlyPlanned {
		h.retryAt = now.Add(planEvery)
	} else {
		h.leftAt = result.After.Used()
		if h.misses > 0 || !result.Removed {
			h.retryAt = now.Add(max(plan.Retry(h.misses), h.took))
		}
	}
	if result.Problem != "" && result.Problem != h.failure {
		g.warnOfDisk("a prune could not finish", result.Problem)
	}
	h.failure = result.Problem
	if result.Removed && g.reading.Engine && g.episode != nil && g.episode.Full {
		g.out.Add(effect.RetryWrites{})
	}
	return g.out.Take()
}
