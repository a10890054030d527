package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

// reserveState is the upkeep of one filesystem's reserve.
type reserveState struct {
	released bool // it was given back, and has not been made since
	dueAt    time.Time
	problem  string // why it could not be made the last time
}

// releaseReserveIfFull does not wait for the task that runs, which may itself
// be waiting for cargo's lock.
func (g *Guard) releaseReserveIfFull() {
	if g.reading.Full() && !g.reserve.released {
		g.reserve.released = true
		g.out.Add(effect.ReleaseReserves{Disk: g.disk})
	}
}

// keepReserve makes the reserve of a healthy disk, where it fits under the high mark.
func (g *Guard) keepReserve(now time.Time) {
	r := g.reading
	fits := r.Reading.Value.Used()+g.reserveShare() < r.Levels.High-2*noise
	if fits && r.Prunable() && !now.Before(g.reserve.dueAt) && !g.readingIsStale() {
		g.task, g.taskBegan, g.reserve.dueAt = makingReserve, now, now.Add(patience)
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
