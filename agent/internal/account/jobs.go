package account

import (
	"maps"
	"strings"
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

// jobBook joins the sandboxes of each job.
type jobBook struct {
	name   Namer
	bySlot map[rustwide.Slot]*job
	// largest is the job that has added the most to each slot's target.
	largest map[rustwide.Slot]tally.Footprint
}

type job struct {
	tally.Footprint
	// created is that of its latest sandbox.
	created, seenAt time.Time
}

// AddSandbox takes what a sandbox has taken so far. It may be given again.
func (b *Book) AddSandbox(now time.Time, slot rustwide.Slot, created time.Time, taken tally.Footprint) {
	taken.Crate = b.jobs.name(slot, created)
	j := b.jobs.bySlot[slot]
	sameJob := j != nil && (j.created.Equal(created) || taken.Crate != "" && taken.Crate == j.Crate)
	switch {
	case sameJob:
	case j != nil && created.Before(j.created): // its job has been counted, as far as it was known
		b.name(slot, taken)
		return
	default:
		b.endJob(slot)
		j = &job{}
		b.jobs.bySlot[slot] = j
	}
	if created.After(j.created) {
		j.created = created
	}
	j.seenAt = now
	if grown := taken.Max(j.Footprint); grown != j.Footprint {
		j.Footprint = grown
		b.name(slot, grown)
	}
}

func (b *Book) name(slot rustwide.Slot, f tally.Footprint) {
	b.open.Footprints.Name(named, f)
	if b.changed = true; f.TargetBytes >= b.jobs.largest[slot].TargetBytes {
		b.jobs.largest[slot] = f
	}
}

func (b *Book) endJob(slot rustwide.Slot) {
	if j := b.jobs.bySlot[slot]; j != nil {
		b.open.Footprints.Count(j.Footprint)
		b.name(slot, j.Footprint)
		delete(b.jobs.bySlot, slot)
	}
}

// followJobs takes the policy's own measures too. They see files with no name, and a target that is pruned as its job ends.
func (b *Book) followJobs(now time.Time, jobs []snapshot.Job) {
	for _, job := range jobs {
		if !job.Running {
			continue
		}
		var taken tally.Footprint
		for _, use := range job.Uses {
			switch use.Place {
			case incident.InTarget:
				taken.TargetBytes = uint64(use.Taken.Bytes)
			case incident.InLayer:
				taken.LayerBytes = uint64(use.Taken.Bytes)
			}
		}
		b.AddSandbox(now, job.Slot, job.Created, taken)
	}
	for slot, j := range b.jobs.bySlot {
		if now.Sub(j.seenAt) > jobOverAfter {
			b.endJob(slot)
		}
	}
}

// TargetWriters returns, for each slot, the job that has added the most to its target.
func (b *Book) TargetWriters() map[rustwide.Slot]tally.Footprint { return maps.Clone(b.jobs.largest) }

// TargetRemoved forgets who wrote to the target at a path in the workspace.
func (b *Book) TargetRemoved(path string) {
	maps.DeleteFunc(b.jobs.largest, func(slot rustwide.Slot, _ tally.Footprint) bool { return strings.HasPrefix(path, slot.Dir()+"/") })
}

// Took returns the most that a crate's job has lately added in an area, if it is among the largest.
func (b *Book) Took(crate string, area crater.Area) uint64 {
	for _, f := range b.open.Footprints.Largest {
		if f.Crate == crate && area == crater.AreaDocker {
			return f.LayerBytes
		} else if f.Crate == crate {
			return f.TargetBytes
		}
	}
	return 0
}
