package agent

import (
	"maps"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// counter keeps what only status and the metrics show. The book has the rest.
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
		if job.WouldSave != "" && len(job.Candidates) == 0 {
			bump(&c.counts.WouldSave, job.WouldSave, 1)
		}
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

// Snapshot adds the book's total, and shares no memory that will change.
func (c *counter) Snapshot(total tally.Tally) status.Counts {
	s := c.counts
	s.Counts, s.Peaks = total.Counts, total.Disks
	s.Incidents, s.Jobs, s.WouldSave = maps.Clone(s.Incidents), maps.Clone(s.Jobs), maps.Clone(s.WouldSave)
	s.Prunes, s.FailedPrunes, s.FreedBytes = maps.Clone(s.Prunes), maps.Clone(s.FailedPrunes), maps.Clone(s.FreedBytes)
	for cause, byBlame := range s.Jobs {
		s.Jobs[cause] = maps.Clone(byBlame)
	}
	return s
}
