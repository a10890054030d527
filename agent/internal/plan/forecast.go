package plan

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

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
