package tracker

import (
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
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
	e.survey, e.removedShare = &survey, 0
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

// dropRemoved takes off the list each thing of which the removals since the survey may have
// been a tenth. The next survey finds what is left of it.
func (e *entry) dropRemoved(action incident.Action) {
	if e.survey == nil { // the list is from before a restart, and so of unknown age
		e.Largest, e.LargestPartial = nil, false
		return
	}
	e.removedShare += incident.Share(e.survey.Disk, action.Bytes, action.Inodes)
	e.Largest = slices.DeleteFunc(e.survey.Largest(), func(u incident.Usage) bool {
		return 10*e.removedShare >= incident.Share(e.survey.Disk, u.Bytes, u.Inodes)
	})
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
