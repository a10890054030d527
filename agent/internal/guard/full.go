package guard

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
)

// This file says whose doing it is that a disk has no room. Only somebody else's data may
// fence a host: crater would hand a crate that fenced one host to the next.

// fullState is one stretch of time in which a disk has no room. A moment of room does not end it,
// since whoever filled the disk may take that too.
type fullState struct {
	// filledAt is when it last ran out of room, and seenAt when it was last seen with none.
	since, filledAt, seenAt time.Time
	// suspend reports that a suspension served a purpose when the disk last had no room.
	suspend bool
	// These are its censuses.
	first, previous, latest snapshot.Census
	counting                bool
	countedAt               time.Time
}

func (s *fullState) update(now time.Time, d snapshot.Disk) {
	switch {
	case d.NoRoom():
		s.since, s.filledAt, s.seenAt = cmp.Or(s.since, now), cmp.Or(s.filledAt, now), now
	case now.Sub(s.seenAt) >= moment:
		*s = fullState{counting: s.counting}
	default:
		s.filledAt = time.Time{}
	}
}

// isWithin reports that it goes on, and has lasted less than a job or the agent can wait.
func (s *fullState) isWithin(now time.Time, wait time.Duration) bool {
	return now.Sub(s.since) < wait
}

// countIfDue asks for a census, and less often the longer the disk stays full.
func (g *Guard) countIfDue(now time.Time) {
	if s := &g.full; !s.counting && now.Sub(s.countedAt) >= max(now.Sub(s.since)/restFactor, moment/2) {
		s.counting = true
		g.out.Add(effect.TakeCensus{Disk: g.disk, Limit: patience})
	}
}

// CensusDone takes the end of a TakeCensus.
func (g *Guard) CensusDone(now time.Time, census snapshot.Census) {
	s := &g.full
	s.counting = false
	if census.Began.Before(cmp.Or(s.since, now)) {
		return
	}
	s.previous, s.latest, s.countedAt = s.latest, census, now
	if !s.first.Whole {
		s.first = census
	}
}

// othersFill reports that the disk would have no room even with all of crater's data gone.
func (s *fullState) othersFill(h snapshot.Host, d snapshot.Disk) bool {
	if !d.NoRoom() {
		return false
	}
	onlyOthers := d.Without(d.Used().Over(s.latest.Others))
	if onlyOthers.NoRoom() {
		return true
	}
	// Others have taken all the room that was freed for them, so they would take the rest.
	tookMore := d.Share(s.latest.Others.Over(s.first.Others)) >= d.LeastRoom()
	if tookMore && onlyOthers.Room() < 1-mostlyOthers {
		return true
	}
	// Space that no walk finds is somebody else's once every job that may hold it is gone. It
	// takes two walks, since one can miss files that are being moved or deleted.
	mayHoldIt := func(job snapshot.Job) bool { return !job.Created.After(s.filledAt) }
	noCure := func(c snapshot.Census) bool { return c.Whole && d.Without(c.Crater).NoRoom() }
	return h.JobsAt.After(s.filledAt) && !slices.ContainsFunc(h.Jobs, mayHoldIt) && noCure(s.previous) && noCure(s.latest)
}

// mayBeFilledBy is for a disk that jobs were not seen to fill. The fault first gets time to pass.
func (s *fullState) mayBeFilledBy(now time.Time, h snapshot.Host, d snapshot.Disk, job snapshot.Job) bool {
	return now.Sub(s.since) >= stopAfter[snapshot.DiskFull] && s.worthGivingUp(h, d, job)
}

// worthGivingUp reports that a job may hold more than all checkouts and caches do. Space that no walk finds may be its own.
func (s *fullState) worthGivingUp(h snapshot.Host, d snapshot.Disk, job snapshot.Job) bool {
	unseen := d.Used().Over(s.latest.Others.Plus(s.latest.Crater))
	return !s.latest.Began.IsZero() && !s.othersFill(h, d) && d.Share(job.On(d).Size.Plus(unseen)) > d.Share(s.latest.Loose)
}

// judgeFull says what to do with the agent for a disk that has no room.
func (p *Policy) judgeFull(now time.Time, h snapshot.Host, d snapshot.Disk) (suspend, stop bool) {
	g := p.Of(d.Resource)
	s := &g.full
	// Crater's purge is a cure, and suspending the agent would stop it.
	if s.since.IsZero() || !d.Reading.OK() || g.purge.deleting() {
		return false, false
	}
	g.countIfDue(now)
	othersFill := s.othersFill(h, d)
	// A census counts old images as others', so on an engine's disk a pass must have had its turn.
	pruned := !d.Engine || g.passes.lastWhole.began.After(s.since) && d.Reading.At.After(g.passes.lastWhole.ended)
	if othersFill && pruned && now.Sub(s.since) >= stopAfter[snapshot.DiskFull] {
		return true, true
	}
	if d.NoRoom() {
		s.suspend = othersFill || p.isCuring(now, h, d)
	}
	return s.isWithin(now, longestSuspension) && s.suspend, false
}

// isCuring reports that the daemon may yet free the disk, or learn that it cannot, without the
// agent. Otherwise the agent must run: only it removes sources and reports a crate's result.
func (p *Policy) isCuring(now time.Time, h snapshot.Host, d snapshot.Disk) bool {
	g := p.Of(d.Resource)
	freedAt := latest(g.freedAt, g.passes.removedAt)
	switch {
	case now.Sub(freedAt) < moment:
		return true
	case jobsFill(h, d) && !d.Without(heldByEndedJobs(h, d)).NoRoom():
		return false
	case g.full.latest.Began.Before(latest(freedAt, g.full.filledAt)):
		return true
	}
	mayGiveUp := func(job snapshot.Job) bool { return p.filledByJobs(h, d) || g.full.worthGivingUp(h, d, job) }
	return slices.ContainsFunc(p.crowding(h, d), mayGiveUp)
}
