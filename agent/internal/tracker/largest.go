package tracker

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// An entry keeps its largest recent removals, to correct a survey that ran
// beside them. removalsKeptFor is longer than any survey.
const (
	maxRemovals     = 256
	removalsKeptFor = time.Minute
)

// RecordLargest says what fills a disk. An interim answer never replaces a final one.
func (t *Tracker) RecordLargest(disk incident.Resource, survey incident.Survey) {
	e := t.entries[keyOf(disk, incident.DiskPressure)]
	if e == nil || (survey.Interim && e.survey != nil && !e.survey.Interim) {
		return
	}
	if found := survey.Largest(); bytesOf(found) >= bytesOf(e.FilledBy) {
		e.FilledBy = found
	}
	for _, action := range e.removals {
		survey.Subtract(action)
	}
	e.survey = &survey
	e.Largest, e.LargestPartial, e.dirty = survey.Largest(), survey.Partial, true
}

// bytesOf sums what a list names.
func bytesOf(list []incident.Usage) (sum uint64) {
	for _, u := range list {
		if !u.Unaccounted {
			sum += u.Bytes
		}
	}
	return sum
}

// subtractRemoval takes what has gone out of the list of the largest things.
func (e *entry) subtractRemoval(action incident.Action) {
	e.removals = slices.DeleteFunc(e.removals, func(old incident.Action) bool { return action.At.Sub(old.At) > removalsKeptFor })
	at, _ := slices.BinarySearchFunc(e.removals, action, func(a, b incident.Action) int { return cmp.Compare(b.Bytes, a.Bytes) })
	e.removals = slices.Insert(e.removals, at, action)
	e.removals = e.removals[:min(len(e.removals), maxRemovals)]
	if e.survey == nil { // a list from before a restart cannot be corrected
		e.Largest, e.LargestPartial = nil, false
	} else if e.survey.Subtract(action) {
		e.Largest = e.survey.Largest()
	}
}

// currentLargest returns a copy of the list that the disk's latest reading
// bears out. Crater and people free space too, and record no action.
func (e *entry) currentLargest() []incident.Usage {
	for _, r := range slices.Backward(e.Readings) {
		if r.Resource != e.Resource {
			continue
		}
		if r.State == probes.StateOK && r.TotalBytes > 0 && (e.survey == nil || r.At.After(e.survey.At)) {
			return incident.FitLargest(e.Largest, r.Disk())
		}
		break
	}
	return slices.Clone(e.Largest)
}
