package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Never is the time to full of a disk that is not filling.
const Never = time.Duration(1<<63 - 1)

// FillRate turns a rate into the share of a disk that is filled each second, in whichever
// of bytes and inodes is the fuller.
func FillRate(d probes.Disk, rate Space) float64 {
	if d.InodesUsed() > d.BytesUsed() {
		return rate.Inodes / float64(d.TotalInodes)
	}
	return rate.Bytes / float64(max(d.TotalBytes, 1))
}

func timeToFull(d probes.Disk, rate Space) time.Duration {
	const month = 30 * 24 * 3600
	share := FillRate(d, rate)
	if share == 0 || (1-d.Used())/share > month {
		return Never
	}
	return time.Duration((1 - d.Used()) / share * float64(time.Second))
}

// Forecast is the time to full that people are told: the sooner of that at the present rate and
// at the rate of the history's later half. A disk that has hardly grown for a fifth of that time has stopped.
func Forecast(history []probes.Reading[probes.Disk]) time.Duration {
	if len(history) == 0 || !history[len(history)-1].OK() {
		return Never
	}
	last, samples := history[len(history)-1], DiskSamples(history)
	over := func(window time.Duration) time.Duration { return timeToFull(last.Value, rateOver(samples, window)) }
	half := max(last.At.Sub(history[0].At)/2, RateWindow)
	toFull := min(over(RateWindow), over(half))
	if over(min(max(toFull/5, time.Second), half))/10 > toFull {
		return Never
	}
	return toFull
}
