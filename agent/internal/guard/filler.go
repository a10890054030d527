package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Times are in seconds, and amounts are shares of what jobs can write on the disk.
const (
	// reaction is how long it may take to see a job and pause it.
	reaction = 1.5
	// A job that would need longer than farOff to fill the disk is left alone for now.
	farOff = 120
	// A job that wrote less than smallJob fills nothing. One that wrote largeJob
	// counts even if others write as fast.
	smallJob = 0.01
	largeJob = 0.05
	// The other jobs keep roomKept, and as much again if they will write that in
	// othersAhead. Jobs that all write alike may well all fit, and keep only leastKept.
	roomKept    = 0.05
	othersAhead = 60
	leastKept   = 0.02
	// A job's output goes to the agent's log too, so for that it answers for growth
	// that nobody owns up to echo times its own.
	echo = 1.5
)

// Job is a job's sandbox, with what it has written on one disk.
type Job struct {
	Sandbox string
	// Worker is as the log shows it. It only ever names the job.
	Worker  crater.Worker
	Created time.Time
	// Running is also true of a paused sandbox. Command and Testing are as in process.Activity.
	Running, Paused, Command, Testing bool
	// Place is where it has written most.
	Place incident.Place
	plan.Growth
}

// measure is one of the two things that a disk runs out of.
type measure struct {
	inodes      bool
	total, room float64
}

func measuresOf(d probes.Disk) []measure {
	d = d.Writable()
	all := []measure{{false, float64(d.TotalBytes), 1 - d.BytesUsed()}, {true, float64(d.TotalInodes), 1 - d.InodesUsed()}}
	return slices.DeleteFunc(all, func(m measure) bool { return m.total == 0 })
}

func (m measure) share(s plan.Space) float64 {
	if m.inodes {
		return s.Inodes / m.total
	}
	return s.Bytes / m.total
}

// measures counts as room what a dry run would have freed.
func (g *Guard) measures() []measure {
	all := measuresOf(g.reading.Disk.Value)
	for i := range all {
		all[i].room += g.passes.planned
	}
	return all
}

// room is the share of the disk that jobs can still write.
func (g *Guard) room() float64 { return 1 - g.reading.Disk.Value.Writable().Used() + g.passes.planned }

// filler is the job that is filling a disk.
type filler struct {
	Job
	by   measure
	rate float64
	// spare is the room beyond which it must not go on. It is negative when that time has come.
	spare float64
}

// findFiller returns the job that does most to fill the disk, unless the growth is
// somebody else's or is too small to matter.
func (g *Guard) findFiller(now time.Time) (found filler, ok bool) {
	for _, m := range g.measures() {
		if f, is := g.fillerBy(now, m); is && (!ok || f.spare < found.spare) {
			found, ok = f, true
		}
	}
	return found, ok
}

func (g *Guard) fillerBy(now time.Time, m measure) (f filler, ok bool) {
	rateOf := func(growth plan.Growth) float64 { return m.share(growth.Rate) }
	if m.room < lastRoom { // nothing can grow now, so go by what did
		rateOf = func(growth plan.Growth) float64 { return m.share(growth.Grown) / plan.GrowthWindow.Seconds() }
	}
	var explained, writing float64
	for _, job := range g.reading.Jobs {
		rate := rateOf(job.Growth)
		explained += rate
		if job.Paused || g.containmentOf(job.Sandbox) != nil {
			continue
		}
		writing += rate
		if rate > f.rate {
			f = filler{Job: job, by: m, rate: rate}
		}
	}
	unexplained := max(rateOf(g.reading.Growth)-explained, 0)
	written, leads := m.share(f.Taken)+f.rate*reaction, 3*f.rate >= writing+unexplained
	if f.Place == incident.InLog {
		unexplained /= echo
	}
	if f.rate == 0 || f.rate < unexplained || written < smallJob || (!leads && written < largeJob) {
		return f, false
	}
	keep := leastKept
	if leads {
		keep = roomKept + min((writing-f.rate)*othersAhead, roomKept)
	}
	if g.pruneMayHelp(now) {
		keep /= 2
	}
	// A job is no danger to more room than it has taken so far.
	f.spare = m.room - writing*reaction - min(keep, written, f.rate*farOff)
	return f, true
}

// squeezed reports a job that is short of room only because a much faster one lies
// paused on it. That one's space goes first, if this one leaves the time for that.
func (g *Guard) squeezed(f filler) bool {
	return f.rate*roomDueWithin.Seconds() < leastKept && slices.ContainsFunc(g.contain.jobs, func(c *containment) bool {
		was := plan.Space{Bytes: float64(c.Record.BytesPerSecond), Inodes: float64(c.Record.InodesPerSecond)}
		return f.by.share(was) > 3*f.rate && g.holdsPausedSpace()
	})
}

// pruneMayHelp reports a pass that is removing things, or has not had its first try.
func (g *Guard) pruneMayHelp(now time.Time) bool {
	return now.Sub(g.passes.removedAt) < plan.RateWindow || (g.episode != nil && !g.episode.passEnded && g.reading.prunable())
}

// jobsExplain reports a disk that is over its high mark only by what paused jobs
// and one large running job have written. Their end will cure it.
func (g *Guard) jobsExplain() bool {
	if !g.settings.ContainEnabled {
		return false
	}
	var largest Job
	var taken plan.Space
	for _, job := range g.reading.Jobs {
		if g.containmentOf(job.Sandbox) != nil {
			taken = taken.Plus(job.Taken)
		} else if job.Command && g.shareOf(job.Taken) > max(g.shareOf(largest.Taken), largeJob) {
			largest = job
		}
	}
	return g.usedWithout(taken.Plus(largest.Taken)) < g.reading.Levels.High
}

// shareOf is the greater of an amount's shares of the bytes and the inodes.
func (g *Guard) shareOf(s plan.Space) (share float64) {
	for _, m := range measuresOf(g.reading.Disk.Value) {
		share = max(share, m.share(s))
	}
	return share
}

// usedWithout is the share in use, as the marks count it, were some space free.
func (g *Guard) usedWithout(s plan.Space) float64 {
	d := g.reading.Disk.Value
	d.FreeBytes += uint64(s.Bytes)
	d.FreeInodes += uint64(s.Inodes)
	return d.Used()
}

func (g *Guard) usedWithoutJobs() float64 {
	var taken plan.Space
	for _, job := range g.reading.Jobs {
		taken = taken.Plus(job.Taken)
	}
	return g.usedWithout(taken)
}
