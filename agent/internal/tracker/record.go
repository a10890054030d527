package tracker

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// maxListed is how many jobs and actions an entry keeps at hand. The ledger
	// gets them all.
	maxListed = 100
	maxRecent = 512
)

var hashSeed = maphash.MakeSeed()

// Record carries out an effect that changes incidents, and returns those that must run in its place.
func (t *Tracker) Record(e effect.Effect) (instead []effect.Effect) {
	switch e := e.(type) {
	case effect.Report:
		t.Report(e)
	case effect.Observe:
		t.Observe(e)
	case effect.RecordProgress:
		t.RecordProgress(e)
	case effect.RecordAction:
		t.RecordAction(e)
	case effect.RecordBlind:
		t.RecordBlind(e)
	case effect.NameJob:
		if !t.NameJob(e) {
			return e.Otherwise
		}
	default:
		panic(fmt.Sprintf("nothing carries out %T", e))
	}
	return nil
}

// Report opens the incident of a condition, or keeps it open for another quiet period.
func (t *Tracker) Report(r effect.Report) {
	c, k := r.Condition, keyOf(r.Resource, r.Condition.Cause)
	e, inGrace := t.entries[k], r.Facts.Lasted < c.Grace
	if e == nil || (e.State == incident.Resolved && (c.Late == 0 || r.At.Sub(e.ResolvedAt) >= c.Late)) {
		if inGrace {
			return
		}
		if e != nil {
			t.store(r.At, e)
		}
		e = &entry{opened: r.At, Incident: incident.Incident{
			ID: incident.NewID(r.At), Host: t.host, Experiment: t.experiment, Resource: r.Resource, Cause: c.Cause,
			State: incident.Open, OpenedAt: r.At, DryRun: t.dryRun,
		}}
		t.entries[k] = e
	}
	e.lastReported = r.At
	if !inGrace {
		e.apply(c, r.Facts)
	}
	if r.Job == nil {
		return
	}
	contained := func(known incident.Job) bool { return known.Contained && known.IsSameJob(*r.Job) }
	if r.Job.PossiblyHit && slices.ContainsFunc(t.recent, contained) { // a guess adds nothing to its exit
		return
	}
	if i := slices.IndexFunc(t.recent, r.Job.Repeats); i < 0 {
		t.addJob(e, *r.Job)
	} else if t.recent[i].Contained != r.Job.Contained {
		t.joinPauseAndLog(&t.recent[i], *r.Job)
	}
}

// joinPauseAndLog completes the record of a job that failed after a pause. Its exit proves
// the failure, and its log gives the cause. Either may come first.
func (t *Tracker) joinPauseAndLog(known *incident.Job, again incident.Job) {
	if known.Contained {
		again.Experiment = cmp.Or(again.Experiment, known.Experiment)
		known.Job = again.Job
	}
	known.Contained, known.Verdict = true, incident.Confirmed
	t.NameJob(effect.NameJob{ID: known.ID, Job: known.Job})
}

func (t *Tracker) addJob(e *entry, job incident.Job) {
	if e.JobCount == 0 && e.Resource.IsDisk() { // a shared disk has two areas
		e.Area = job.Area
	}
	job.Incident, job.Experiment = e.ID, cmp.Or(job.Experiment, t.experiment)
	set(e, &e.Experiment, cmp.Or(e.Experiment, job.Experiment))
	set(e, &e.JobCount, e.JobCount+1)
	if job.PossiblyHit {
		e.PossiblyHit++
	}
	if len(e.Jobs) < maxListed {
		e.Jobs = append(e.Jobs, job)
	}
	// A message quotes the first job, which should bear out its verdict.
	if last := len(e.Jobs) - 1; job.Verdict.Stronger(e.Jobs[0].Verdict) {
		e.Jobs[last], e.Jobs[0] = e.Jobs[0], job
	}
	t.keepRecent(job)
	t.changes.Jobs = append(t.changes.Jobs, job)
}

func (t *Tracker) keepRecent(job incident.Job) {
	t.recent = append(t.recent[max(len(t.recent)-maxRecent+1, 0):], job)
}

// NameJob fills in a recorded job, and reports whether it was still at hand.
func (t *Tracker) NameJob(n effect.NameJob) bool {
	byID := func(job incident.Job) bool { return job.ID == n.ID }
	i := slices.IndexFunc(t.recent, byID)
	if i < 0 {
		return false
	}
	job, as := &t.recent[i], n.Job
	if as.Crate != "" {
		job.Crate, job.Toolchain, job.Experiment, job.Attempts, job.Candidates = as.Crate, as.Toolchain, cmp.Or(as.Experiment, job.Experiment), as.Attempts, nil
	} else if job.Crate == "" {
		job.Candidates = as.Candidates
	}
	if len(job.Evidence) == 0 {
		job.Source, job.Evidence = as.Source, as.Evidence
	}
	if len(as.Worker) > len(job.Worker) { // a slot says more than its worker
		job.Worker = as.Worker
	}
	wasGuess := job.PossiblyHit
	if wasGuess {
		job.PossiblyHit, job.Verdict = false, n.Verdict
	}
	t.changes.Named = append(t.changes.Named, *job)
	for _, e := range t.entries {
		if wasGuess && e.ID == job.Incident {
			set(e, &e.PossiblyHit, e.PossiblyHit-1)
		}
		if i := slices.IndexFunc(e.Jobs, byID); i >= 0 {
			e.Jobs[i] = *job
		}
	}
	return true
}

// RecordBlind marks the open incidents that could have failed a job.
func (t *Tracker) RecordBlind(effect.RecordBlind) {
	for _, e := range t.entries {
		if e.State == incident.Open && e.Cause != incident.DiskPressure && e.Resource != incident.SandboxMemory {
			set(e, &e.Uncounted, true)
		}
	}
}

// Observe adds a reading to an open incident, and does not keep it open.
func (t *Tracker) Observe(o effect.Observe) {
	e := t.openEntry(o.Resource, o.Cause)
	if e == nil || !o.Reading.At.After(e.OpenedAt) {
		return
	}
	if e.addReading(o.Reading) && o.Reading.Resource.IsDisk() {
		e.setSummary(condition.DiskPressure.Text(e.Resource, condition.Facts{Readings: []incident.Reading{o.Reading}}))
	}
}

// RecordProgress brings a disk's open incident up to date.
func (t *Tracker) RecordProgress(p effect.RecordProgress) {
	e := t.openEntry(p.Disk, incident.DiskPressure)
	if e == nil {
		return
	}
	if p.Unread || p.Pruning || p.Surveying {
		e.lastReported = p.At
	}
	e.working = (p.Pruning && (e.FreedBytes == 0 || !e.passEnded)) || p.Surveying
	if e.Stuck && !p.Stuck {
		e.Next = ""
	}
	set(e, &e.Stuck, p.Stuck)
	if p.Holding || e.Holding {
		e.HeldSeconds += p.Held.Seconds()
	}
	if p.Holding != e.Holding {
		e.Holding, e.HoldExpired, e.dirty = p.Holding, p.HoldExpired, true
	}
}

// RecordAction records a step. One that is planned, or fails, on every pass is
// recorded once for each incident.
func (t *Tracker) RecordAction(r effect.RecordAction) {
	action, e := r.Action, t.entries[keyOf(r.Resource, r.Cause)]
	if e == nil {
		t.changes.Actions = append(t.changes.Actions, action)
		return
	}
	done := action.TookEffect()
	if !done {
		hash := maphash.String(hashSeed, string(action.Kind)+action.What)
		if e.repeatable[hash] {
			return
		}
		if e.repeatable == nil {
			e.repeatable = map[uint64]bool{}
		}
		e.repeatable[hash] = true
	}
	action.Incident = e.ID
	t.changes.Actions = append(t.changes.Actions, action)
	set(e, &e.ActionCount, e.ActionCount+1)
	if len(e.Actions) < maxListed {
		e.Actions = append(e.Actions, action)
	}
	e.Totals = action.AddTo(e.Totals)
	e.commandFailed = e.commandFailed || (action.Kind == incident.Command && action.Error != "")
	if done && r.Freed {
		e.FreedBytes, e.FreedInodes = e.FreedBytes+action.Bytes, e.FreedInodes+action.Inodes
	}
	if done && e.Resource.IsDisk() && !action.Kind.Controls() {
		e.noteRemoval(action)
	}
}

// RecordPass tells the disk's incident that a pass has ended, and what it kept.
func (t *Tracker) RecordPass(disk incident.Resource, kept []incident.Kept) {
	if e := t.entries[keyOf(disk, incident.DiskPressure)]; e != nil {
		e.dirty = e.dirty || !slices.Equal(e.Kept, kept)
		e.Kept, e.passEnded = kept, true
	}
}
