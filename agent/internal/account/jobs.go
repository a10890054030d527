package account

import (
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// jobOverAfter is how long a slot has no sandbox before its job counts as over. The measures of
// its last sandbox have come by then.
const jobOverAfter = 2 * time.Minute

// Namer says which crate a slot had at a time, or nothing.
type Namer func(slot rustwide.Slot, at time.Time) string

// jobBook joins the sandboxes of each job. A job's name is kept only once the job is over, since a
// log that lags gives a new sandbox the name of the crate before.
type jobBook struct {
	crateIn Namer
	bySlot  map[rustwide.Slot]*job
	// largest is the finished job that has added the most to each slot's target, and removedAt when that last went.
	largest   map[rustwide.Slot]tally.Footprint
	removedAt map[rustwide.Slot]time.Time
}

// measured is the most of some sandboxes, and when the last of them was made.
type measured struct {
	tally.Footprint
	created time.Time
}

type job struct {
	earlier, latest measured
	seenAt          time.Time
}

func (j *job) whole() measured { return measured{j.latest.Max(j.earlier.Footprint), j.latest.created} }

// AddSandbox notes what a sandbox has used so far. It may be called again as that grows.
func (b *Book) AddSandbox(now time.Time, slot rustwide.Slot, created time.Time, used tally.Footprint) {
	used.Crate = b.jobs.crateIn(slot, created)
	j := b.jobs.bySlot[slot]
	switch {
	case j == nil:
		j = &job{latest: measured{created: created}}
	case created.After(j.latest.created):
		j.earlier, j.latest = j.whole(), measured{created: created}
	case created.Before(j.latest.created): // its walk was late
		b.keepName(slot, measured{used, created})
		return
	}
	if grown := used.Max(j.latest.Footprint); grown != j.latest.Footprint {
		j.latest.Footprint, b.changed = grown, true
	}
	if j.earlier != (measured{}) && (j.latest.Crate == "" || j.latest.Crate != j.earlier.Crate) {
		b.countJob(slot, j.earlier)
		j.earlier = measured{}
	}
	j.seenAt, b.jobs.bySlot[slot] = now, j
}

func (b *Book) keepName(slot rustwide.Slot, m measured) {
	b.open.Footprints.Name(namedCrates, m.Footprint)
	b.jobs.noteWriter(b.jobs.largest, slot, m)
	b.changed = true
}

func (jobs *jobBook) noteWriter(largest map[rustwide.Slot]tally.Footprint, slot rustwide.Slot, m measured) {
	if m.created.After(jobs.removedAt[slot]) && m.TargetBytes >= largest[slot].TargetBytes {
		largest[slot] = m.Footprint
	}
}

func (b *Book) countJob(slot rustwide.Slot, m measured) {
	b.open.Footprints.Count(m.Footprint)
	b.keepName(slot, m)
}

func (b *Book) endJob(slot rustwide.Slot) {
	b.countJob(slot, b.jobs.bySlot[slot].whole())
	delete(b.jobs.bySlot, slot)
}

func (b *Book) endJobs() {
	for slot := range b.jobs.bySlot {
		b.endJob(slot)
	}
}

// underWay lists the jobs that are not yet counted.
func (jobs *jobBook) underWay() (all []tally.Footprint) {
	for _, j := range jobs.bySlot {
		all = append(all, j.whole().Footprint)
	}
	return all
}

// followJobs takes the policy's own measures too. They see files with no name, and a target that is pruned as its job ends.
func (b *Book) followJobs(now time.Time, jobs []snapshot.Job) {
	for _, job := range jobs {
		if !job.Running {
			continue
		}
		var used tally.Footprint
		for _, use := range job.Uses {
			switch use.Place {
			case incident.InTarget:
				used.TargetBytes = uint64(use.Size.Bytes)
			case incident.InLayer:
				used.LayerBytes = uint64(use.Size.Bytes)
			}
		}
		b.AddSandbox(now, job.Slot, job.Created, used)
	}
	for slot, j := range b.jobs.bySlot {
		if now.Sub(j.seenAt) > jobOverAfter {
			b.endJob(slot)
		}
	}
}

// TargetWriters returns, for each slot, the job that has added the most to its target.
func (b *Book) TargetWriters() map[rustwide.Slot]tally.Footprint {
	writers := maps.Clone(b.jobs.largest)
	for slot, j := range b.jobs.bySlot {
		b.jobs.noteWriter(writers, slot, j.whole())
	}
	return writers
}

// forgetWriters is for targets that have been removed.
func (jobs *jobBook) forgetWriters(at time.Time, removed func(rustwide.Slot) bool) {
	for _, slot := range slices.AppendSeq(slices.Collect(maps.Keys(jobs.largest)), maps.Keys(jobs.bySlot)) {
		if removed(slot) {
			delete(jobs.largest, slot)
			jobs.removedAt[slot] = at
		}
	}
}

// WrittenBy returns the most that a crate's job has lately added in an area, if it is under way or among the largest.
func (b *Book) WrittenBy(crate string, area crater.Area) (bytes uint64) {
	measure := tally.Target
	if area == crater.AreaDocker {
		measure = tally.Layer
	}
	for _, f := range slices.Concat(b.jobs.underWay(), b.open.Footprints.Largest) {
		if f.Crate == crate && crate != "" {
			bytes = max(bytes, f.Bytes(measure))
		}
	}
	return bytes
}
