package guard

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// This file decides which jobs to pause, let go on and give up.
//
// A job crowds a disk when the room is under the floor and the job has taken more than
// is left. Builds that crowd a disk are paused, which costs them only time. If a pass then
// brings no room, the job that has taken the most is given up, and the others go on once its
// space is free. A test may measure time, so it is paused only to be given up.
//
// While something else has left a disk with no room, the builds that use it wait, and do not fail.

// crowds reports whether a job is a danger to the room on a disk.
func crowds(d snapshot.Disk, job snapshot.Job) bool {
	return d.Room() < floor && d.Share(job.On(d).Size) > d.Room()
}

// crowding lists the jobs that crowd a disk and could be given up.
func (p *Policy) crowding(h snapshot.Host, d snapshot.Disk) []snapshot.Job {
	return slices.DeleteFunc(slices.Clone(h.Jobs), func(job snapshot.Job) bool {
		return !crowds(d, job) || job.Command == rustwide.NoCommand || p.givenUp(job)
	})
}

// jobsFill reports that jobs wrote at least half of what the disk has lately grown by.
func jobsFill(h snapshot.Host, d snapshot.Disk) bool {
	byJobs := d.Share(h.JobsOn(d).Grown)
	return byJobs > 0 && 2*byJobs >= d.Share(d.Growth.Grown)
}

// filledByJobs is jobsFill, and stays true while the jobs that were paused for it write nothing.
func (p *Policy) filledByJobs(h snapshot.Host, d snapshot.Disk) bool {
	return jobsFill(h, d) || slices.ContainsFunc(h.Jobs, func(job snapshot.Job) bool {
		c := p.pauseOf(job.Sandbox)
		return c != nil && c.ByJobs && crowds(d, job)
	})
}

func (p *Policy) contain(now time.Time, h snapshot.Host) {
	for _, d := range h.Disks {
		p.Of(d.Resource).full.update(now, d)
	}
	for _, c := range slices.Clone(p.jobs) {
		p.follow(now, h, c)
	}
	for _, d := range h.Disks {
		p.containOn(now, h, d)
	}
}

func (p *Policy) containOn(now time.Time, h snapshot.Host, d snapshot.Disk) {
	g, crowding := p.Of(d.Resource), p.crowding(h, d)
	g.crowded.update(now, len(crowding) > 0)
	// No job is to blame for a disk that would fence the host.
	if p.fence.Stage.OutOfService() || p.fence.Stage == incident.WouldFence && p.fence.Resource == d.Resource {
		return
	}
	for _, job := range h.Jobs {
		switch {
		case p.pauseOf(job.Sandbox) != nil:
		case job.Paused:
			if crowds(d, job) {
				p.adopt(now, h, d, job)
			}
		case job.Command == rustwide.Build && (crowds(d, job) && p.filledByJobs(h, d) || p.isSheltered(now, h, d, job)):
			p.pause(now, h, d, job)
		}
	}
	if len(crowding) == 0 {
		return
	}

	largest := slices.MaxFunc(crowding, func(a, b snapshot.Job) int {
		return cmp.Compare(d.Share(a.On(d).Size), d.Share(b.On(d).Size))
	})
	if p.roomIsComing(now, h, d) {
		g.roomComingAt = now
	}
	if p.mustGiveUp(now, h, d, largest) {
		p.giveUp(now, h, d, largest)
	}
}

// isSheltered reports a build that should wait for a disk which something else has just filled.
func (p *Policy) isSheltered(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) bool {
	return d.NoRoom() && p.Of(d.Resource).full.isWithin(now, patience) && d.Share(job.On(d).Size) > 0 && !p.filledByJobs(h, d)
}

// roomIsComing reports that jobs whose command is over hold enough to lift the disk over
// the floor. Crater removes their sandboxes, and a pass their targets.
func (p *Policy) roomIsComing(now time.Time, h snapshot.Host, d snapshot.Disk) bool {
	return d.Without(heldByEndedJobs(h, d)).Room() >= floor && p.Of(d.Resource).crowded.lasted(now) < settleTime
}

func heldByEndedJobs(h snapshot.Host, d snapshot.Disk) (held plan.Space) {
	for _, job := range h.Jobs {
		if job.Command == rustwide.NoCommand {
			held = held.Plus(job.On(d).Size)
		}
	}
	return held
}

// mustGiveUp judges the job that has taken the most of those that crowd a disk.
func (p *Policy) mustGiveUp(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) bool {
	g, c := p.Of(d.Resource), p.pauseOf(job.Sandbox)
	// One job's space may be enough.
	if slices.ContainsFunc(p.jobs, func(other *containment) bool {
		stillHolds := crowds(d, h.Job(other.Record.Sandbox)) && now.Sub(other.givenUpAt) < settleTime
		return other.GivenUp && (!other.Told || stillHolds)
	}) {
		return false
	}
	if c == nil {
		// This is a test, as a build would be paused. It writes on, so it cannot wait long for a pass.
		cannotWait := d.NoRoom() && g.idleFor(now) >= moment
		// A larger job may be missing from an older listing.
		listed := !h.JobsAt.Before(g.crowded.since)
		return listed && p.filledByJobs(h, d) && (g.pruneHasTried(now) || cannotWait)
	}
	measured := !c.busy && job.Paused && job.On(d).At.After(c.settledAt)
	return measured && g.pruneHasTried(now) && (p.filledByJobs(h, d) || g.full.mayBeFilledBy(now, h, d, job))
}

// triedFrom is when the disk last changed in a way that calls for another pass. Only a pass that begins later counts.
func (g *Guard) triedFrom() time.Time {
	return latest(g.crowded.since, g.freedAt, g.roomComingAt.Add(moment))
}

// idleFor is how long the crowded disk has waited for a pass to remove anything.
func (g *Guard) idleFor(now time.Time) time.Duration {
	return min(now.Sub(g.triedFrom()), now.Sub(g.passes.removedAt))
}

// pruneHasTried reports that a pass has done what it can, and the disk has been read since.
// One that fails or waits for cargo's lock has done so too, once it has long removed nothing.
func (g *Guard) pruneHasTried(now time.Time) bool {
	whole := g.passes.lastWhole
	return whole.began.After(g.triedFrom()) && g.reading.Reading.At.After(whole.ended) || g.idleFor(now) >= patience
}

// staysPaused reports whether the reason for a build's pause still holds.
func (p *Policy) staysPaused(now time.Time, h snapshot.Host, c *containment, job snapshot.Job) bool {
	return slices.ContainsFunc(h.Disks, func(d snapshot.Disk) bool {
		return crowds(d, job) && p.filledByJobs(h, d) || d.Resource == c.Disk && p.Of(d.Resource).full.isWithin(now, patience)
	})
}
