// Package plan decides, from readings and marks alone, how much to free and
// when to hold jobs. It does no I/O and reads no clock.
package plan

import (
	"github.com/crater-sidecar/crater-sidecar/internal/mark"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Marks are the levels that apply to one disk.
type Marks struct {
	High mark.Mark // a prune starts here
	Low  mark.Mark // and stops here
	Hold mark.Mark // new jobs wait here
}

// Levels are marks resolved to shares of one disk, with Low ≤ High ≤ Hold. Hold
// is a share of what jobs can write: see probes.Disk.Writable.
type Levels struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
	Hold float64 `json:"hold"`
}

// On resolves the marks for d.
func (m Marks) On(d probes.Disk) Levels {
	high := m.High.Share(d)
	return Levels{Low: min(m.Low.Share(d), high), High: high, Hold: max(m.Hold.Share(d.Writable()), high)}
}

// Stricter returns the levels of a disk to which both l and other apply.
func (l Levels) Stricter(other Levels) Levels {
	return Levels{Low: min(l.Low, other.Low), High: min(l.High, other.High), Hold: min(l.Hold, other.Hold)}
}

// Need is what must be freed to bring a disk down to a level.
type Need struct {
	Bytes  uint64
	Inodes uint64
}

// NeedFor returns what d holds beyond the given share.
func NeedFor(d probes.Disk, share float64) Need {
	excess := func(total, free uint64) uint64 {
		return minus(minus(total, free), uint64(share*float64(total)))
	}
	return Need{Bytes: excess(d.TotalBytes, d.FreeBytes), Inodes: excess(d.TotalInodes, d.FreeInodes)}
}

// Met reports that nothing more must go.
func (n Need) Met() bool { return n == Need{} }

// Less returns what is still needed once bytes and inodes are freed.
func (n Need) Less(bytes, inodes uint64) Need {
	return Need{Bytes: minus(n.Bytes, bytes), Inodes: minus(n.Inodes, inodes)}
}

func minus(a, b uint64) uint64 { return a - min(a, b) }
