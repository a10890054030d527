package judge

// This file finds the jobs that failed on something that a prune took from under them.

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// RemovalLife outlasts a crate's time on a host.
	RemovalLife = 4 * time.Hour
	// jobLogSpan stands for the time that a crate has run, which a job's own log does not show.
	jobLogSpan = 15 * time.Minute
	maxMisses  = 256
)

type removedState struct {
	// at holds when each entry went, in Unix seconds, by the hash of each of its names.
	at      map[uint64]uint32
	sweptAt time.Time
	misses  []pendingMiss
}

// pendingMiss waits for the end of its command, and for word of a removal that is still under way.
type pendingMiss struct {
	crater.Miss
	due time.Time
}

// Removed notes that a prune has removed what was at a path below the workspace.
func (j *Judge) Removed(now time.Time, path string) {
	s := &j.removed
	for _, name := range rustwide.EntryNames(path) {
		if s.at == nil {
			s.at, s.sweptAt = map[uint64]uint32{}, now
		}
		s.at[maphash.String(idSeed, name)] = uint32(now.Unix())
	}
}

func (j *Judge) queueMisses(now time.Time, misses []crater.Miss) {
	for _, m := range misses {
		m.At = plausibleTime(now, m.At)
		if _, known := j.removed.at[maphash.String(idSeed, m.Entry)]; len(j.removed.misses) < maxMisses || known && len(j.removed.misses) < 2*maxMisses {
			j.removed.misses = append(j.removed.misses, pendingMiss{m, now.Add(logDelay)})
		}
	}
}

func (j *Judge) checkMisses(now time.Time, r Readings) {
	s := &j.removed
	for ; len(s.misses) > 0 && !now.Before(s.misses[0].due); s.misses = s.misses[1:] {
		m := s.misses[0].Miss
		if at, ok := s.at[maphash.String(idSeed, m.Entry)]; ok {
			j.recordMiss(now, m, time.Unix(int64(at), 0), r.Exits)
		}
	}
	if s.at != nil && now.Sub(s.sweptAt) >= RemovalLife/8 {
		s.sweptAt = now
		maps.DeleteFunc(s.at, func(_ uint64, at uint32) bool { return now.Sub(time.Unix(int64(at), 0)) >= RemovalLife })
		if len(s.at) == 0 {
			s.at = nil
		}
	}
}

func (j *Judge) recordMiss(now time.Time, m crater.Miss, removedAt time.Time, exits []probes.Exit) {
	jobs, certain := whoMissed(m, removedAt, exits)
	for _, of := range jobs {
		id := fmt.Sprintf("removed-%s-%s-%s", of.Crate, of.Toolchain, of.Experiment)
		if !j.seen.add(id) {
			continue
		}
		of.Source, of.Evidence, of.Cause, of.Blame = m.Source, m.Evidence, crater.CauseCacheDamaged, crater.BlameHost
		job := incident.Job{Job: of, ID: id, At: m.At, Verdict: incident.Confirmed, Pruned: m.Entry}
		if !certain {
			job.Verdict, job.PossiblyHit = incident.Unconfirmed, true
		}
		j.out.Add(effect.Report{At: now, Condition: condition.PrunedInUse, Resource: incident.CargoCache, Job: &job, Facts: condition.Facts{
			Subject: m.Entry, Reason: fmt.Sprintf("it was removed at %s UTC, while the job's crate ran", removedAt.UTC().Format(time.TimeOnly)),
		}})
	}
}

// whoMissed returns the jobs that may have printed a miss, and whose crate ran at the removal.
// A stream does not say whose a line is, but the engine says whose command failed.
func whoMissed(m crater.Miss, removedAt time.Time, exits []probes.Exit) (jobs []crater.Job, certain bool) {
	if m.Crate != "" {
		if m.At.Sub(removedAt) > jobLogSpan {
			return nil, false
		}
		return []crater.Job{m.Job}, true
	}
	suspects, failed := m.Workers, []crater.Worker{}
	for _, e := range exits {
		i := slices.IndexFunc(m.Workers, func(w crater.Worker) bool { return w.Name == rustwide.Slot(e.Worker).Worker() })
		// A line's time may be cut to the second.
		if i >= 0 && e.Failed && e.Created.Before(m.At.Add(time.Second)) && e.At.After(m.At.Add(-time.Second)) {
			failed = append(failed, m.Workers[i])
		}
	}
	if len(failed) > 0 {
		suspects = failed
	}
	for _, w := range suspects {
		if w.Since.Unix() <= removedAt.Unix() {
			jobs = append(jobs, crater.Job{Crate: w.Crate, Toolchain: w.Toolchain, Experiment: w.Experiment, Worker: w.Name})
		}
	}
	slices.SortFunc(jobs, func(a, b crater.Job) int { return cmp.Compare(a.Worker, b.Worker) })
	return jobs, len(suspects) == 1
}
