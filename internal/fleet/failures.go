package fleet

// This file counts each failed job once. The log, the engine and a trial job may each have
// recorded it, and under different incidents.

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// countedIncident is an incident whose Jobs are those that count under it.
type countedIncident struct {
	incident.Incident
	// repeats are its records of jobs that count under another record.
	repeats []incident.Job
}

// withoutRepeats keeps, of each job that the host failed, the record that says the most.
func withoutRepeats(incidents []incident.Incident) []countedIncident {
	kept := map[string][]*incident.Job{} // by crate
	repeated := map[*incident.Job]bool{}
	for _, in := range incidents {
		for i := range in.Jobs {
			job := &in.Jobs[i]
			if job.Crate == "" || job.Blame != crater.BlameHost {
				continue
			}
			others := kept[job.Crate]
			switch same := slices.IndexFunc(others, func(other *incident.Job) bool { return other.IsSameJob(*job) }); {
			case same < 0:
				kept[job.Crate] = append(others, job)
			case job.Contained || others[same].PossiblyHit:
				repeated[others[same]], others[same] = true, job
			default:
				repeated[job] = true
			}
		}
	}
	counted := make([]countedIncident, len(incidents))
	for n, in := range incidents {
		c := &counted[n]
		c.Incident = in
		if len(repeated) == 0 { // spares a copy of every job
			continue
		}
		c.Jobs = make([]incident.Job, 0, len(in.Jobs))
		for i, job := range in.Jobs {
			if repeated[&in.Jobs[i]] {
				c.repeats = append(c.repeats, job)
			} else {
				c.Jobs = append(c.Jobs, job)
			}
		}
	}
	return counted
}

// failuresIn gives each job that the host failed, or may have, once. A failure that names no job
// proves one of its candidates that was possibly hit. Beside one that is named, it may be the same, and is set apart.
func failuresIn(in countedIncident) (failed, unnamed []incident.Job) {
	const nearby = 64 // jobs, which are in the order of time
	var named []incident.Job
	for _, job := range in.Jobs {
		if job.Blame == crater.BlameHost && len(job.Candidates) == 0 {
			named = append(named, job)
		}
	}
	for _, job := range in.Jobs {
		if job.Blame != crater.BlameHost || len(job.Candidates) == 0 {
			continue
		}
		at, _ := slices.BinarySearchFunc(named, job.At, func(j incident.Job, at time.Time) int { return j.At.Compare(at) })
		near := named[max(at-nearby, 0):min(at+nearby, len(named))]
		mayBe := func(j incident.Job) bool {
			return slices.Contains(job.Candidates, j.Crate) && j.At.Sub(job.At).Abs() < time.Minute
		}
		if i := slices.IndexFunc(near, func(j incident.Job) bool { return j.PossiblyHit && mayBe(j) }); i >= 0 {
			near[i].PossiblyHit = false
		} else if slices.ContainsFunc(near, mayBe) || slices.ContainsFunc(in.repeats, mayBe) {
			unnamed = append(unnamed, job)
		} else {
			failed = append(failed, job)
		}
	}
	return append(named, failed...), unnamed
}
