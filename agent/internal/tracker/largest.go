package tracker

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// maxRemovals covers the longest survey, and the rest after it.
const maxRemovals = 600

// removal is what was freed in one second, up to a time.
type removal struct {
	until         time.Time
	bytes, inodes uint64
}

// RecordLargest says what fills a disk. An interim answer never replaces a final one.
func (t *Tracker) RecordLargest(disk incident.Resource, survey incident.Survey) {
	e := t.entries[keyOf(disk, incident.DiskPressure)]
	if e == nil || (survey.Interim && e.survey != nil && !e.survey.Interim) {
		return
	}
	if found := survey.Largest(); bytesOf(found) >= bytesOf(e.FilledBy) {
		e.FilledBy = found
	}
	e.survey, e.LargestPartial, e.dirty = &survey, survey.Partial, true
	e.listLargest()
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

func (e *entry) noteRemoval(action incident.Action) {
	if len(e.removals) == 0 || e.removals[len(e.removals)-1].until.Unix() != action.At.Unix() {
		e.removals = append(e.removals[max(len(e.removals)+1-maxRemovals, 0):], removal{})
	}
	last := &e.removals[len(e.removals)-1]
	*last = removal{action.At, last.bytes + action.Bytes, last.inodes + action.Inodes}
	if e.survey == nil { // the list is from before a restart, and so of unknown age
		e.Largest, e.LargestPartial = nil, false
	} else {
		e.listLargest()
	}
}

// listLargest leaves out each thing of which the removals since the survey began may have
// been a tenth. The next survey finds what is left of it.
func (e *entry) listLargest() {
	var removed float64
	for _, r := range e.removals {
		if r.until.After(e.survey.Began) {
			removed += incident.Share(e.survey.Disk, r.bytes, r.inodes)
		}
	}
	e.Largest = slices.DeleteFunc(e.survey.Largest(), func(u incident.Usage) bool {
		return 10*removed > incident.Share(e.survey.Disk, u.Bytes, u.Inodes)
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
