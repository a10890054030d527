package agent

// This file counts what happens on the host, for the archive, status and the metrics.

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/account"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// startTally starts the tally. saved is the value of tallyKey.
func (d *daemon) startTally(now time.Time, saved []byte) {
	var left tally.Period
	_ = json.Unmarshal(saved, &left) // a new ledger has none
	d.book = account.New(now, d.cfg.DryRun, left, func(slot rustwide.Slot, at time.Time) string { return d.judge.JobIn(string(slot), at).Crate })
}

// watchFootprints returns the listener that has each sandbox measured.
func (d *daemon) watchFootprints() engine.Listener {
	scale := running.NewScale(d.inventory, config.WorkspacePath(d.cfg), func(s running.Footprint) {
		d.tasks.post(func() { d.book.AddSandbox(time.Now(), s.Slot, s.Created, s.Most) })
	})
	d.tasks.start(scale.Run)
	return scale.Listen
}

// countTime counts the time since the last step, as the host now stands.
func (d *daemon) countTime(now time.Time) {
	stage := d.policy.Fence().Stage
	m := account.Moment{
		Host: d.seen, DryRun: d.cfg.DryRun, MemoryBytes: d.memory.Last().Value.TotalBytes,
		Held: d.heldJobs, Suspended: stage.AgentSuspended(),
	}
	if stage != incident.Fenced {
		m.Workers = d.judge.Workers()
	}
	for _, job := range d.seen.Jobs {
		if job.Paused && stage != incident.Fenced {
			m.Paused++
		}
	}
	d.book.Step(now, m)

	wouldFence, wouldHold := d.policy.WouldDelay()
	if !d.cfg.Fence.Enabled {
		wouldFence = ""
	}
	d.estimate.Step(now, wouldFence, wouldHold && d.cfg.Hold.Enabled)
}

// countChanges counts the tracker's actions, and in a dry run marks the jobs that would have been saved.
func (d *daemon) countChanges(changes tracker.Changes) {
	for _, action := range changes.Actions {
		d.book.AddAction(action)
	}
	for _, job := range changes.Jobs {
		if job.GivenUp {
			d.book.Add(tally.Counts{GivenUp: 1})
		}
		if job.Results() > 1 { // a failed download stands for the jobs of both toolchains, and neither began
			d.book.Add(tally.Counts{JobsRun: job.Results()})
		}
	}
	if d.cfg.DryRun {
		d.markWouldSave(changes.Jobs)
		d.markWouldSave(changes.Named)
	}
	d.counter.AddChanges(changes)
}

// markWouldSave notes on each job of a dry run which step would have saved it, and whether it filled the disk itself.
func (d *daemon) markWouldSave(jobs []incident.Job) {
	for i, job := range jobs {
		in := d.tracker.Incident(job.Incident)
		if !d.cfg.Contain.Enabled {
			in.Contained = nil
		}
		written := d.book.WrittenBy(job.Crate, in.Area)
		jobs[i].WouldSave = d.estimate.SavedBy(in, job, written)
		if account.Filled(in, written) {
			jobs[i].FilledBytes = written
		}
	}
}

// saveTally hands the tally to the archive, and has the ledger keep it through a crash.
func (d *daemon) saveTally(now time.Time) {
	if d.lastCommit {
		d.book.Close(now)
	}
	closed, changed := d.book.TakeChanges()
	if d.settings.archive.URL == "" {
		return
	}
	d.store.batch.Archive = append(d.store.batch.Archive, d.store.archive.AddPeriods(now, closed)...)
	d.tallyUnsaved = d.tallyUnsaved || changed
	if len(closed) == 0 && !d.sendAtOnce && now.Sub(d.tallySavedAt) < time.Second {
		return
	}
	d.tallySavedAt = now
	// A host that is being fenced may send nothing more.
	d.store.archive.SetOpenPeriod(d.book.Open(d.policy.Fence().Stage != ""))
	if d.tallyUnsaved {
		text, _ := json.Marshal(d.book.Open(true)) // plain data
		d.store.save(tallyKey, text)
		d.tallyUnsaved = false
	}
}

// counter keeps the counts that only status and the metrics show. Those that also go to the
// archive are in account.Book.
type counter struct {
	counts    status.Counts
	lastPrune *status.PruneSummary
	lastTrial incident.Trial
}

func addTo[K comparable, V int | uint64](m *map[K]V, key K, by V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] += by
}

// AddChanges counts what the tracker has recorded.
func (c *counter) AddChanges(changes tracker.Changes) {
	for _, cause := range changes.Announced {
		addTo(&c.counts.Incidents, cause, 1)
	}
	for _, job := range changes.Jobs {
		if job.WouldSave != "" && len(job.Candidates) == 0 {
			addTo(&c.counts.WouldSave, job.WouldSave, 1)
		}
		if job.PossiblyHit {
			continue
		}
		if c.counts.Jobs == nil {
			c.counts.Jobs = map[crater.Cause]map[crater.Blame]int{}
		}
		byBlame := c.counts.Jobs[job.Cause]
		addTo(&byBlame, job.Blame, 1)
		c.counts.Jobs[job.Cause] = byBlame
	}
}

// AddFreed counts bytes that a pass has freed.
func (c *counter) AddFreed(disk incident.Resource, bytes uint64) {
	addTo(&c.counts.FreedBytes, disk, bytes)
}

// AddPrune counts a pass, apart from what it freed.
func (c *counter) AddPrune(p status.PruneSummary) {
	addTo(&c.counts.Prunes, p.Resource, 1)
	if p.Error != "" {
		addTo(&c.counts.FailedPrunes, p.Resource, 1)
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
