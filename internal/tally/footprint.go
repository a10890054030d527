package tally

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// Footprint is the most that one of a crate's jobs added or used.
type Footprint struct {
	Crate       string `json:"crate"`
	TargetBytes uint64 `json:"target_bytes"`
	LayerBytes  uint64 `json:"layer_bytes"`
	MemoryBytes uint64 `json:"memory_bytes"`
}

// Max has the greater of each measure.
func (f Footprint) Max(other Footprint) Footprint {
	return Footprint{cmp.Or(f.Crate, other.Crate), max(f.TargetBytes, other.TargetBytes), max(f.LayerBytes, other.LayerBytes), max(f.MemoryBytes, other.MemoryBytes)}
}

// Measure is one of the things that a job takes.
type Measure string

// The measures.
const (
	Target Measure = "target"
	Layer  Measure = "layer"
	Memory Measure = "memory"
)

// Measures lists them all.
func Measures() []Measure { return []Measure{Target, Layer, Memory} }

// Bytes returns one measure.
func (f Footprint) Bytes(m Measure) uint64 {
	switch m {
	case Target:
		return f.TargetBytes
	case Layer:
		return f.LayerBytes
	}
	return f.MemoryBytes
}

// Footprints has the largest crates by name, and all measured jobs as distributions.
type Footprints struct {
	Largest []Footprint           `json:"largest,omitempty"`
	Jobs    map[Measure]Histogram `json:"jobs,omitempty"`
}

// Count adds one job to the distributions.
func (f *Footprints) Count(job Footprint) {
	if f.Jobs == nil {
		f.Jobs = map[Measure]Histogram{}
	}
	for _, m := range Measures() {
		f.Jobs[m] = f.Jobs[m].With(job.Bytes(m))
	}
}

// Name keeps the crates that are among the named largest in some measure. One may be given again.
func (f *Footprints) Name(named int, more ...Footprint) {
	byCrate := map[string]Footprint{}
	for _, one := range slices.Concat(f.Largest, more) {
		if one.Crate != "" {
			byCrate[one.Crate] = one.Max(byCrate[one.Crate])
		}
	}
	all := slices.Collect(maps.Values(byCrate))
	f.Largest = nil
	for _, m := range Measures() {
		slices.SortFunc(all, func(a, b Footprint) int {
			return cmp.Or(cmp.Compare(b.Bytes(m), a.Bytes(m)), cmp.Compare(a.Crate, b.Crate))
		})
		for _, one := range all[:min(len(all), named)] {
			if _, unlisted := byCrate[one.Crate]; unlisted && one.Bytes(m) > smallest {
				f.Largest = append(f.Largest, one)
				delete(byCrate, one.Crate)
			}
		}
	}
}

// Plus returns the sum, with at most named crates for each measure. It shares no memory with either.
func (f Footprints) Plus(more Footprints, named int) Footprints {
	f.Name(named, more.Largest...)
	jobs := map[Measure]Histogram{}
	for _, m := range Measures() {
		if sum := f.Jobs[m].Plus(more.Jobs[m]); len(sum) > 0 {
			jobs[m] = sum
		}
	}
	f.Jobs = jobs
	return f
}

// Histogram counts jobs by size. Entry i has those of up to 1 MiB times 2 to the power of i/4.
type Histogram []int

const (
	smallest        = 1 << 20
	stepsToDouble   = 4
	largestExponent = 40 // keeps a damaged archive's sizes within 64 bits
)

// With returns h with one more job.
func (h Histogram) With(bytes uint64) Histogram {
	i := int(math.Ceil(stepsToDouble * math.Log2(max(float64(bytes)/smallest, 1))))
	h = append(h, make(Histogram, max(i+1-len(h), 0))...)
	h[i]++
	return h
}

// Plus returns a new Histogram.
func (h Histogram) Plus(more Histogram) Histogram {
	sum := make(Histogram, max(len(h), len(more)))
	copy(sum, h)
	for i, n := range more {
		sum[i] += n
	}
	return sum
}

// Jobs is how many it counts.
func (h Histogram) Jobs() (n int) {
	for _, jobs := range h {
		n += jobs
	}
	return n
}

// Percentile is a size that so many percent of the jobs did not pass. It is at most 19% too high.
func (h Histogram) Percentile(percent float64) uint64 {
	left := math.Ceil(float64(h.Jobs()) * percent / 100)
	for i, n := range h {
		if left -= float64(n); left <= 0 {
			return uint64(smallest * math.Exp2(min(float64(i)/stepsToDouble, largestExponent)))
		}
	}
	return 0
}
