package account

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Estimate says which of a dry run's failed jobs a live daemon would have saved. One goroutine uses it.
type Estimate struct {
	// These are the latest times in which the agent would have been suspended, and new jobs held.
	suspended, held interval
	// fencedAt is when the suspension began that would have ended in a fence. No later job would have run.
	fencedAt time.Time
}

type interval struct {
	from, to time.Time
	on       bool
}

func (s *interval) update(now time.Time, on bool) {
	if on && !s.on {
		s.from = now
	}
	if s.on = on; on {
		s.to = now
	}
}

// logLag is how long after its cause a failure may be logged.
const logLag = 2 * time.Second

func (s interval) covers(at time.Time) bool { return !at.Before(s.from) && at.Sub(s.to) < logLag }

// Step takes what a live daemon would be doing to new jobs now. stage is that of its fence.
func (e *Estimate) Step(now time.Time, stage incident.FenceStage, held bool) {
	e.suspended.update(now, stage != "")
	e.held.update(now, held)
	if stage == incident.WouldFence && e.fencedAt.IsZero() {
		e.fencedAt = e.suspended.from
	}
}

// SavedBy returns the step that would have kept a job of an incident from failing, or nothing. written
// is what its crate is known to have written to the disk.
//
// The steps are only planned, so the disk stays full and the plans go out of date. A step
// that was planned at any time in a disk's incident therefore counts for all its later jobs.
func (e *Estimate) SavedBy(in incident.Incident, job incident.Job, written uint64) incident.Remedy {
	planned := in.TotalBytes()
	givenUp := slices.DeleteFunc(slices.Clone(in.Contained), func(c incident.Containment) bool { return !c.GivenUp })
	onDisk := incident.AboutSpace(in) && (job.Verdict == incident.Confirmed || job.PossiblyHit)
	switch {
	case job.Blame != crater.BlameHost:
	case slices.ContainsFunc(givenUp, func(c incident.Containment) bool { return c.Crate == job.Crate && c.Toolchain == job.Toolchain }):
	case onDisk && written > planned && Filled(in, written): // it may have wanted any amount more
	case !e.fencedAt.IsZero() && !job.At.Before(e.fencedAt):
		return incident.ByFence
	case onDisk && len(givenUp) > 0:
		return incident.ByContaining
	case onDisk && (isMuchOf(in, planned, floorShare) || planned > 0 && isOutOfInodes(in)), in.Cause == crater.CauseCacheDamaged && len(in.Totals) > 0:
		return incident.ByPruning
	case e.suspended.covers(job.At), onDisk && len(in.Contained) > 0:
		return incident.ByWaiting
	case e.held.covers(job.At.Add(-logLag)): // the jobs that ran as the hold began fail all the same
		return incident.ByWaiting
	}
	return ""
}

const (
	// floorShare is the room under which a job is paused.
	floorShare = 0.02
	// largeShare is more than a worker's part of a disk.
	largeShare = 0.125
)

// Filled reports whether a job that wrote so many bytes did much to fill an incident's disk.
func Filled(in incident.Incident, written uint64) bool { return isMuchOf(in, written, largeShare) }

// isMuchOf reports bytes that are at least a share of the incident's disk.
func isMuchOf(in incident.Incident, bytes uint64, share float64) bool {
	return slices.ContainsFunc(in.Readings, func(r incident.Reading) bool {
		return r.Resource == in.Resource && r.TotalBytes > 0 && float64(bytes) >= share*float64(r.TotalBytes)
	})
}

func isOutOfInodes(in incident.Incident) bool {
	return slices.ContainsFunc(in.Readings, func(r incident.Reading) bool {
		return r.Resource == in.Resource && r.Disk().InodesUsed() > r.Disk().BytesUsed()
	})
}
