package agent

import (
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// counter keeps the Counts, and the last pass that is worth showing.
type counter struct {
	counts    status.Counts
	lastPrune *status.PruneSummary
	lastTrial incident.Trial
}

func bump[K comparable, V int | uint64](m *map[K]V, key K, by V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] += by
}

// AddChanges counts what the tracker has recorded.
func (c *counter) AddChanges(changes tracker.Changes) {
	for _, cause := range changes.Announced {
		bump(&c.counts.Incidents, cause, 1)
	}
	for _, job := range changes.Jobs {
		if job.PossiblyHit {
			continue
		}
		if c.counts.Jobs == nil {
			c.counts.Jobs = map[crater.Cause]map[crater.Blame]int{}
		}
		byBlame := c.counts.Jobs[job.Cause]
		bump(&byBlame, job.Blame, 1)
		c.counts.Jobs[job.Cause] = byBlame
	}
	for _, action := range changes.Actions {
		switch {
		case !action.TookEffect():
		case action.Kind == incident.PauseJob:
			c.counts.Contained++
		case action.Kind == incident.StopAgent:
			c.counts.Fences++
		case !action.Kind.Controls():
			c.counts.Removed = action.AddTo(c.counts.Removed)
		}
	}
}

// AddFreed counts bytes that a pass has freed.
func (c *counter) AddFreed(disk incident.Resource, bytes uint64) {
	bump(&c.counts.FreedBytes, disk, bytes)
}

// AddPrune counts a pass, apart from what it freed.
func (c *counter) AddPrune(p status.PruneSummary) {
	bump(&c.counts.Prunes, p.Resource, 1)
	if p.Error != "" {
		bump(&c.counts.FailedPrunes, p.Resource, 1)
	}
	if len(p.Totals) > 0 || p.Error != "" || c.lastPrune == nil {
		c.lastPrune = &p
	}
}

// AddTrial counts a trial job.
func (c *counter) AddTrial(t incident.Trial) {
	bump(&c.counts.Trials, t.Outcome, 1)
	c.counts.TrialSeconds += t.Seconds
	c.lastTrial = t
}

// AddHeld counts time for which new jobs waited.
func (c *counter) AddHeld(held time.Duration) { c.counts.HeldSeconds += held.Seconds() }

// AddPurge counts crater's purge as it starts to delete. The one with which it
// enters an experiment is routine, and does not count.
func (c *counter) AddPurge(turn crater.Purge) {
	if turn.Stage == crater.PurgeDeleting {
		c.counts.CraterPurges++
	}
}

// Snapshot shares no memory that will change.
func (c *counter) Snapshot() (status.Counts, *status.PruneSummary) {
	s := c.counts
	s.Incidents, s.Removed, s.Jobs = maps.Clone(s.Incidents), slices.Clone(s.Removed), maps.Clone(s.Jobs)
	s.Prunes, s.FailedPrunes, s.FreedBytes = maps.Clone(s.Prunes), maps.Clone(s.FailedPrunes), maps.Clone(s.FreedBytes)
	s.Trials = maps.Clone(s.Trials)
	for cause, byBlame := range s.Jobs {
		s.Jobs[cause] = maps.Clone(byBlame)
	}
	return s, c.lastPrune
}
