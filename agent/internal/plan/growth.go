package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// RateWindow is how far back a rate looks.
	RateWindow = 2 * time.Second
	// GrowthWindow is that for a growth.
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

// Sample is what something took at one moment.
type Sample struct {
	At time.Time
	Space
}

// Growth is what something takes, and how that has been changing.
type Growth struct {
	Taken Space
	// Rate is the rise each second over RateWindow. Grown is the sum of the rises over
	// GrowthWindow, so that a removal does not hide what was written beside it.
	Rate, Grown Space
}

// Plus adds the growth of two things.
func (g Growth) Plus(other Growth) Growth {
	return Growth{g.Taken.Plus(other.Taken), g.Rate.Plus(other.Rate), g.Grown.Plus(other.Grown)}
}

// GrowthOf sums up samples, oldest first. The latest two always count, however far apart.
func GrowthOf(samples []Sample) (g Growth) {
	if len(samples) == 0 {
		return g
	}
	last := samples[len(samples)-1]
	g.Taken = last.Space
	for i := len(samples) - 1; i > 0; i-- {
		from, to := samples[i-1], samples[i]
		age := last.At.Sub(from.At)
		if age > 0 && (age <= RateWindow || i == len(samples)-1) {
			g.Rate = last.Over(from.Space).times(1 / age.Seconds())
		}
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

// DiskGrowth is the growth of a filesystem, root's blocks included.
func DiskGrowth(history []probes.Reading[probes.Disk]) Growth {
	samples := make([]Sample, 0, len(history))
	for _, r := range history {
		if d := r.Value; r.OK() {
			samples = append(samples, Sample{r.At, Space{float64(minus(d.TotalBytes, d.FreeBytes)), float64(minus(d.TotalInodes, d.FreeInodes))}})
		}
	}
	return GrowthOf(samples)
}
