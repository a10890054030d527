// Package plan decides, from readings and marks alone, how much to free and
// when to hold jobs. It does no I/O and reads no clock.
package plan

import (
	"slices"
	"time"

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

// Never is the time to full of a disk that is not filling.
const Never = time.Duration(1<<63 - 1)

// TrendWindow is how far back the fill rate looks: long enough that one
// burst is not a trend.
const TrendWindow = 5 * time.Second

// TimeToFull extends FillRate to a full disk.
func TimeToFull(history []probes.Reading[probes.Disk]) time.Duration {
	if len(history) == 0 {
		return Never
	}
	return extend(history[len(history)-1].Value, FillRate(history))
}

// FillRate is the share of a disk, in bytes or inodes, that has lately been filled
// each second. It is 0 for one that has not risen. history is oldest first.
func FillRate(history []probes.Reading[probes.Disk]) float64 {
	if len(history) < 3 {
		return 0
	}
	last := len(history) - 1
	first := last
	for first > 0 && history[first-1].OK() && history[last].At.Sub(history[first-1].At) <= TrendWindow {
		first--
	}
	if !history[last].OK() || last-first < 2 {
		return 0
	}
	// One step is a single large file, not a rate: the slower of the window's
	// two halves counts.
	start := first
	for start < last && history[start+1].Value.Used() <= history[first].Value.Used() {
		start++
	}
	if last-start < 2 {
		return 0
	}
	middle := (start + last) / 2
	return max(min(rateBetween(history[start], history[middle]), rateBetween(history[middle], history[last])), 0)
}

// Forecast is the time to full that people are told: the sooner of the recent rate's and the
// whole history's. A disk that has hardly grown for a fifth of that time has stopped.
func Forecast(history []probes.Reading[probes.Disk]) time.Duration {
	toFull := min(TimeToFull(history), Outlook(history))
	if toFull == Never {
		return Never
	}
	last, window := history[len(history)-1], max(toFull/5, time.Second)
	from := slices.IndexFunc(history, func(r probes.Reading[probes.Disk]) bool { return last.At.Sub(r.At) < window })
	if since := history[max(from-1, 0)]; !since.OK() || extend(last.Value, rateBetween(since, last))/10 > toFull {
		return Never
	}
	return toFull
}

// Outlook is the time to full over the whole history, by its slower half.
func Outlook(history []probes.Reading[probes.Disk]) time.Duration {
	if len(history) < 2 {
		return Never
	}
	first, middle, last := history[0], history[len(history)/2], history[len(history)-1]
	if !first.OK() || !middle.OK() || !last.OK() || last.At.Sub(first.At) < 2*TrendWindow {
		return Never
	}
	return extend(last.Value, min(rateBetween(first, middle), rateBetween(middle, last)))
}

func extend(d probes.Disk, rate float64) time.Duration {
	seconds := (1 - d.Used()) / rate
	if rate <= 0 || seconds > 30*24*3600 {
		return Never
	}
	return time.Duration(seconds * float64(time.Second))
}

// rateBetween is in shares of the disk a second.
func rateBetween(from, to probes.Reading[probes.Disk]) float64 {
	span := to.At.Sub(from.At).Seconds()
	if span <= 0 {
		return 0
	}
	return (to.Value.Used() - from.Value.Used()) / span
}

// Trigger is the reason that a prune starts.
type Trigger string

// The reasons for a prune.
const (
	NoTrigger Trigger = ""
	OverMark  Trigger = "over the high mark"
	Filling   Trigger = "filling faster than a prune could free it"
	JobFailed Trigger = "a job failed on a disk that the probes saw full"
	ByHand    Trigger = "asked by hand"
)

// PurgeLevel is the share of the workspace's bytes in use, as df counts them, at
// which crater stops all its workers and deletes every cache.
func PurgeLevel(d probes.Disk) float64 { return craterLevel(d, 0.80) }

// Limit is the share in use that a disk must not reach. For a workspace that is
// crater's purge, unless the operator has set the high mark past it.
func Limit(d probes.Disk, levels Levels, workspace bool) float64 {
	if purge := PurgeLevel(d); workspace && purge > levels.High {
		return purge
	}
	return 1
}

// CachePurgeLevel is the share at which crater deletes every cache as it enters
// an experiment.
func CachePurgeLevel(d probes.Disk) float64 { return craterLevel(d, 0.50) }

// craterLevel converts a share by crater's formula, 1 − f_bavail/f_blocks, which
// counts root's blocks as used.
func craterLevel(d probes.Disk, share float64) float64 {
	if d.TotalBytes == 0 || d.CapacityBytes <= d.TotalBytes {
		return share
	}
	return max(1-(1-share)*float64(d.CapacityBytes)/float64(d.TotalBytes), 0)
}

// Start says whether a disk needs a prune, given its FillRate and how long a prune
// takes. limit is its Limit.
func Start(d probes.Disk, levels Levels, limit, rate float64, pruneTakes time.Duration) Trigger {
	switch used := d.Used(); {
	case used >= levels.High:
		return OverMark
	case used > levels.Low && used+rate*pruneTakes.Seconds() > limit:
		return Filling
	}
	return NoTrigger
}

// The bounds of the time between two readings of a disk.
const (
	FastestSample = 50 * time.Millisecond
	SlowestSample = 500 * time.Millisecond
)

// SampleEvery is the time to the next reading, given the recent ones, oldest
// first. It shrinks with the headroom, so that a disk that is full only for a
// moment is still seen, and a growing one is caught at its high mark.
func SampleEvery(recent []probes.Reading[probes.Disk], marks Marks) time.Duration {
	if len(recent) == 0 || !recent[len(recent)-1].OK() {
		return SlowestSample
	}
	d := recent[len(recent)-1].Value
	toWrite := func(bytes float64) time.Duration {
		const fastWriter = 1 << 30 // bytes a second
		return time.Duration(min(bytes/fastWriter, 3600) * float64(time.Second))
	}
	every := min(
		max(toWrite(float64(d.FreeBytes)), 3*FastestSample), // being small does not earn the fastest pace
		time.Duration((1-d.Used())*4*float64(SlowestSample)),
		TimeToFull(recent)/10,
	)
	if room := marks.On(d).High - d.Used(); room > 0 && d.FreeBytes != recent[0].Value.FreeBytes {
		every = min(every, toWrite(room*float64(d.TotalBytes)))
	}
	return min(max(every, FastestSample), SlowestSample)
}

// Worthwhile reports whether removing every warm cache, for the given gain,
// would matter: it reaches the low mark, gets the disk clear of the high mark,
// frees a twentieth of it, or doubles the room on one that is nearly full.
func Worthwhile(d probes.Disk, levels Levels, bytes, inodes uint64) bool {
	after := d
	after.FreeBytes = min(d.FreeBytes+bytes, d.TotalBytes)
	after.FreeInodes = min(d.FreeInodes+inodes, d.TotalInodes)
	gain := d.Used() - after.Used()
	return after.Used() <= levels.Low || gain >= 0.05 ||
		(gain >= 0.02 && after.Used() < levels.High) || (gain >= 1-d.Used() && !after.Full())
}

// Retry is the wait before another prune, after the given number in a row
// could not reach the mark.
func Retry(misses int) time.Duration {
	return min(250*time.Millisecond<<min(misses, 8), 30*time.Second)
}

// ReserveSize caps a configured reserve at 5% of the disk.
func ReserveSize(d probes.Disk, configured uint64) uint64 { return min(configured, d.TotalBytes/20) }
