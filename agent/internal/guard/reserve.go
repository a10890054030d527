package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

const (
	reserveEvery = time.Minute
	// reserveMargin keeps the making of a reserve from starting a prune.
	reserveMargin = 0.01
	// jobsSeenIn is how long a disk that has just filled waits to learn who filled it.
	jobsSeenIn = 500 * time.Millisecond
)

// reserveState is the upkeep of one filesystem's reserve.
type reserveState struct {
	released bool // it was given back, and has not been made since
	// withheld is set while a job would take the reserve's space as soon as it was free.
	withheld bool
	full     spell
	dueAt    time.Time
	problem  string // why it could not be made the last time
}

// awaitsJobs reports a disk that has filled since the jobs were last measured.
func (g *Guard) awaitsJobs(now time.Time) bool {
	since := g.reserve.full.since
	return g.settings.ContainEnabled && !g.reading.JobsAt.IsZero() && g.reading.JobsAt.Before(since) && now.Sub(since) < jobsSeenIn
}

// guardReserve keeps the reserve from a job that is filling the disk, until it is paused.
func (g *Guard) guardReserve(now time.Time) {
	g.reserve.full.update(now, g.reading.full())
	f := g.contain.filler
	pausing := slices.ContainsFunc(g.contain.jobs, func(c *containment) bool { return !c.Confirmed })
	withheld := g.settings.ContainEnabled && (pausing || (f != nil && f.Command && f.spare < roomKept) || g.awaitsJobs(now))
	if withheld != g.reserve.withheld {
		g.reserve.withheld = withheld
		g.out.Add(effect.WithholdReserves{Disk: g.disk, On: withheld})
	}
}

// releaseReserveIfFull does not wait for the task that runs, which may itself
// be waiting for cargo's lock.
func (g *Guard) releaseReserveIfFull() {
	if g.reading.full() && !g.settings.DryRun && !g.reserve.released && !g.reserve.withheld {
		g.reserve.released = true
		g.out.Add(effect.ReleaseReserves{Disk: g.disk})
	}
}

// keepReserve makes the reserve of a healthy disk, where it fits under the high mark.
func (g *Guard) keepReserve(now time.Time) {
	r := g.reading
	fits := r.Disk.Value.Used()+r.reserveShare() < r.Levels.High-reserveMargin
	if fits && r.prunable() && !g.settings.DryRun && !now.Before(g.reserve.dueAt) && !g.readingIsStale() {
		g.task, g.taskBegan, g.reserve.dueAt = makingReserve, now, now.Add(reserveEvery)
		g.out.Add(effect.MakeReserve{Disk: g.disk})
	}
}

// ReserveDone takes the end of a MakeReserve, and why it failed if it did.
func (g *Guard) ReserveDone(problem string) []effect.Effect {
	if problem != "" && problem != g.reserve.problem {
		g.warnOfDisk("the disk has no reserve, so it may not be rescued once full", problem)
	}
	g.task, g.reserve.released, g.reserve.problem = noTask, false, problem
	return g.out.Take()
}
