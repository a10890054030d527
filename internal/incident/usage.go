package incident

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// LeastShare is the least part of a disk that is worth naming.
	LeastShare = 0.005
	maxLargest = 8
)

// Usage is one thing that takes up a disk.
type Usage struct {
	// What is a phrase such as "the agent's log", or else a folder's path.
	What   string `json:"what"`
	Path   string `json:"path,omitempty"`
	Bytes  uint64 `json:"bytes"`
	Inodes uint64 `json:"inodes,omitempty"`
	// Worker, like "worker-2-tc1", is set for a job's sandbox, target or source.
	Worker string `json:"worker,omitempty"`
	// AtLeast reports a size that is old, or that counts only a part of the thing.
	AtLeast    bool      `json:"at_least,omitempty"`
	MeasuredAt time.Time `json:"measured_at,omitzero"`
	// Unaccounted marks the entry for space in use that was not found in any file.
	Unaccounted bool `json:"unaccounted,omitempty"`
}

// Share is the part of a disk that something takes, in whichever of bytes and
// inodes the disk is shorter of.
func Share(disk probes.Disk, bytes, inodes uint64) float64 {
	if disk.InodesUsed() > disk.BytesUsed() {
		return float64(inodes) / float64(disk.TotalInodes)
	}
	return float64(bytes) / float64(max(disk.TotalBytes, 1))
}

// Survey is what was found to fill a disk.
type Survey struct {
	Disk  probes.Disk
	Items []Usage
	// Partial reports that some sizes are old or were cut short.
	Partial bool
	// Interim reports a first answer, from a survey that goes on.
	Interim bool
	// At is when the answer was given.
	Began, At time.Time
}

// Largest returns the heaviest items, in order. The unaccounted space is never left out.
func (s *Survey) Largest() []Usage {
	all := slices.Clone(s.Items)
	rank(all, s.Disk)
	if i := slices.IndexFunc(all, func(u Usage) bool { return u.Unaccounted }); i >= maxLargest {
		all[maxLargest-1] = all[i]
	}
	return all[:min(len(all), maxLargest)]
}

func rank(all []Usage, disk probes.Disk) {
	slices.SortStableFunc(all, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(Share(disk, b.Bytes, b.Inodes), Share(disk, a.Bytes, a.Inodes)), cmp.Compare(b.Bytes, a.Bytes))
	})
}

// FitLargest returns a copy of largest that adds up to no more than a later
// reading has in use. The unaccounted space gives way first. If that is not
// enough, something named has gone and there is no telling what, so none is left.
func FitLargest(largest []Usage, disk probes.Disk) []Usage {
	room := disk.TotalBytes - disk.FreeBytes
	for _, u := range largest {
		if u.Unaccounted {
			continue
		}
		if u.Bytes > room {
			return nil
		}
		room -= u.Bytes
	}
	fitted := slices.Clone(largest)
	if i := slices.IndexFunc(fitted, func(u Usage) bool { return u.Unaccounted }); i >= 0 && fitted[i].Bytes > room {
		fitted[i].Bytes = room
		rank(fitted, disk)
	}
	return fitted
}
