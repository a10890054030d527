package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// RateWindow is how far back a rate looks.
	RateWindow = 5 * time.Second
	// GrowthWindow is how far back Growth.Grown looks.
	GrowthWindow = 10 * time.Second
)

// Space is an amount of a filesystem, or an amount each second.
type Space struct{ Bytes, Inodes float64 }

// Plus adds two amounts.
func (s Space) Plus(other Space) Space { return Space{s.Bytes + other.Bytes, s.Inodes + other.Inodes} }

func (s Space) times(factor float64) Space { return Space{s.Bytes * factor, s.Inodes * factor} }

// Over returns by how much s exceeds other.
func (s Space) Over(other Space) Space {
	return Space{max(s.Bytes-other.Bytes, 0), max(s.Inodes-other.Inodes, 0)}
}

// Sample is what a disk or a job took at one moment.
type Sample struct {
	At time.Time
	Space
}

// DiskSamples leaves out the readings that failed.
func DiskSamples(history []probes.Reading[probes.Disk]) []Sample {
	samples := make([]Sample, 0, len(history))
	for _, r := range history {
		if d := r.Value; r.OK() {
			samples = append(samples, Sample{r.At, Space{float64(minus(d.TotalBytes, d.FreeBytes)), float64(minus(d.TotalInodes, d.FreeInodes))}})
		}
	}
	return samples
}

// Growth is what something takes, and how that has been changing.
type Growth struct {
	Size Space
	// Rate is the rise each second over RateWindow. Grown is the sum of the rises over
	// GrowthWindow, so that a removal does not hide what was written beside it.
	Rate, Grown Space
}

// Plus adds the growth of two things.
func (g Growth) Plus(other Growth) Growth {
	return Growth{g.Size.Plus(other.Size), g.Rate.Plus(other.Rate), g.Grown.Plus(other.Grown)}
}

// GrowthOf sums up samples, oldest first.
func GrowthOf(samples []Sample) (g Growth) {
	if len(samples) == 0 {
		return g
	}
	last := samples[len(samples)-1]
	g.Size, g.Rate = last.Space, rateOver(samples, RateWindow)
	for i := len(samples) - 1; i > 0; i-- {
		from, to := samples[i-1], samples[i]
		rise, left := to.Over(from.Space), GrowthWindow-last.At.Sub(to.At)
		if left <= 0 {
			break
		}
		if span := to.At.Sub(from.At); span > left {
			rise = rise.times(left.Seconds() / span.Seconds())
		}
		g.Grown = g.Grown.Plus(rise)
	}
	return g
}

// rateOver is the rise each second over the samples that cover the last window.
func rateOver(samples []Sample, window time.Duration) Space {
	if len(samples) < 2 {
		return Space{}
	}
	first, last := len(samples)-2, samples[len(samples)-1]
	for first > 0 && last.At.Sub(samples[first].At) < window {
		first--
	}
	return Space{
		Bytes:  rateOf(samples[first:], func(s Sample) float64 { return s.Bytes }),
		Inodes: rateOf(samples[first:], func(s Sample) float64 { return s.Inodes }),
	}
}

// rateOf counts from the first rise, so that a burst shows at its full rate at once.
//
// One step is a single large file and no rate, so the largest is left out. An only step
// counts if it is long: a job with millions of files is measured that seldom.
func rateOf(samples []Sample, amount func(Sample) float64) float64 {
	for len(samples) > 2 && amount(samples[1]) <= amount(samples[0]) {
		samples = samples[1:]
	}
	first, last := samples[0], samples[len(samples)-1]
	rise, span := amount(last)-amount(first), last.At.Sub(first.At)
	var largest float64
	var largestSpan time.Duration
	for i, to := range samples[1:] {
		if step := amount(to) - amount(samples[i]); step > largest {
			largest, largestSpan = step, to.At.Sub(samples[i].At)
		}
	}
	if len(samples) > 2 || span <= 2*SlowestSample {
		rise, span = rise-largest, span-largestSpan
	}
	if rise <= 0 || span <= 0 {
		return 0
	}
	return rise / span.Seconds()
}
