package archive

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// Host is all that the archive holds under one host's name, with no repeats.
type Host struct {
	Name string
	// Incidents are oldest first, each with all its jobs and none of its actions.
	Incidents []incident.Incident
	// Periods are oldest first.
	Periods []tally.Period
	// instances are the VMs that have had the name, by the time of their last record.
	instances []instance
}

// instance is one VM, or more exactly one ledger.
type instance struct {
	// last is its latest daemon record, and fence its latest fence record.
	last, fence record
	experiments []string
	// startedAt is the time of its first daemon record, and countedFrom that of its first tally.
	startedAt, countedFrom time.Time
}

// counted is false for a VM that has had a release which keeps no tally.
func (vm instance) counted() bool {
	return !vm.countedFrom.IsZero() && vm.countedFrom.Sub(vm.startedAt) < time.Minute
}

func earliest(known, at time.Time) time.Time {
	if known.IsZero() || at.Before(known) {
		return at
	}
	return known
}

// hostRecords keeps the latest record of each thing.
type hostRecords struct {
	incidents, jobs map[string]record
	instances       map[string]instance
	periods         map[string]*tally.Period
}

func newHostRecords() *hostRecords {
	return &hostRecords{incidents: map[string]record{}, jobs: map[string]record{}, instances: map[string]instance{}, periods: map[string]*tally.Period{}}
}

func later(a, b record) record {
	if b.At.Before(a.At) {
		return a
	}
	return b
}

// add passes over a type that it does not know.
func (h *hostRecords) add(r record) {
	vm := h.instances[r.Instance]
	switch {
	case r.Incident != nil:
		h.incidents[r.Incident.ID] = later(h.incidents[r.Incident.ID], r)
	case r.Job != nil:
		h.jobs[r.Job.ID] = later(h.jobs[r.Job.ID], r)
	case r.Fence != nil:
		// A folder that is sent the ledger again gets all of its fences with one time.
		if old := vm.fence; old.Fence == nil || !r.At.Equal(old.At) || r.Fence.At.After(old.Fence.At) {
			vm.fence = later(old, r)
		}
	case r.Tally != nil:
		// The ledger's copy of a period, sent after a crash, may be older than the archive's.
		if old := h.periods[r.Tally.ID]; old == nil || cmp.Or(cmp.Compare(r.Tally.Seconds, old.Seconds), len(r.Tally.Footprints.Largest)-len(old.Footprints.Largest)) >= 0 {
			h.periods[r.Tally.ID] = r.Tally
		}
		vm.countedFrom = earliest(vm.countedFrom, r.Tally.From)
	case r.Daemon != nil:
		vm.last, vm.startedAt = later(vm.last, r), earliest(vm.startedAt, r.At)
	}
	if !slices.Contains(vm.experiments, r.Experiment) {
		vm.experiments = append(vm.experiments, r.Experiment)
	}
	h.instances[r.Instance] = vm
}

func (h *hostRecords) host(name string) Host {
	jobs := map[string][]incident.Job{}
	for _, r := range h.jobs {
		jobs[r.Job.Incident] = append(jobs[r.Job.Incident], *r.Job)
	}
	for id, list := range jobs {
		slices.SortFunc(list, func(a, b incident.Job) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.ID, b.ID)) })
		if _, ok := h.incidents[id]; !ok {
			h.incidents[id] = record{Incident: standIn(name, list)}
		}
	}
	host := Host{Name: name}
	for id, r := range h.incidents {
		in := *r.Incident
		in.Jobs, in.JobCount = append([]incident.Job{}, jobs[id]...), max(in.JobCount, len(jobs[id]))
		host.Incidents = append(host.Incidents, in)
	}
	slices.SortFunc(host.Incidents, func(a, b incident.Incident) int {
		return cmp.Or(a.OpenedAt.Compare(b.OpenedAt), cmp.Compare(a.ID, b.ID))
	})
	for _, id := range slices.Sorted(maps.Keys(h.periods)) {
		host.Periods = append(host.Periods, *h.periods[id])
	}
	host.instances = slices.SortedFunc(maps.Values(h.instances), func(a, b instance) int { return a.last.At.Compare(b.last.At) })
	host.instances = slices.DeleteFunc(host.instances, func(vm instance) bool { return vm.last.Daemon == nil })
	return host
}

// standIn is for jobs whose incident's record was dropped, or is in a file that was not read.
func standIn(host string, jobs []incident.Job) *incident.Incident {
	first, last := jobs[0], jobs[len(jobs)-1]
	return &incident.Incident{
		ID: first.Incident, Host: host, Experiment: first.Experiment, Cause: first.Cause, Area: first.Area, Blame: first.Blame, Verdict: first.Verdict,
		DryRun:   slices.ContainsFunc(jobs, func(job incident.Job) bool { return job.WouldSave != "" }),
		Severity: incident.Warning, State: incident.Resolved, OpenedAt: first.At, UpdatedAt: last.At,
		Summary: "only this incident's jobs are on record", Readings: []incident.Reading{}, Actions: []incident.Action{},
	}
}
