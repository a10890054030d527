package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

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
		timeToFull(d, rateOver(DiskSamples(recent), RateWindow))/10,
	)
	if room := marks.On(d).High - d.Used(); room > 0 && d.FreeBytes != recent[0].Value.FreeBytes {
		every = min(every, toWrite(room*float64(d.TotalBytes)))
	}
	return min(max(every, FastestSample), SlowestSample)
}

// Pace is how closely the jobs on a disk are measured.
type Pace int

// The paces, slowest first.
const (
	Calm Pace = iota
	Near
	Urgent
)

// PaceFor returns the pace that a disk calls for.
func PaceFor(d probes.Disk, g Growth) Pace {
	const urgentSeconds, nearlyFull = 20, 0.85
	d = d.Writable()
	switch {
	case g.Rate.Bytes*urgentSeconds > float64(d.FreeBytes), d.TotalInodes > 0 && g.Rate.Inodes*urgentSeconds > float64(d.FreeInodes):
		return Urgent
	case d.Used() >= nearlyFull:
		return Near
	}
	return Calm
}
