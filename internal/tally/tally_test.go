package tally

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSumsKeepTheLargestCratesAndTruePercentiles(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	var sum Footprints
	var sizes []uint64
	for range 20 {
		var hour Footprints
		for range 500 {
			job := Footprint{Crate: fmt.Sprint("c", len(sizes)), TargetBytes: uint64(smallest * math.Exp2(18*dice.Float64()))}
			sizes = append(sizes, job.TargetBytes)
			hour.Count(job)
			hour.Name(5, job)
		}
		sum = sum.Plus(hour, 5)
	}
	slices.Sort(sizes)
	for i, f := range sum.Largest {
		if len(sum.Largest) != 5 || f.TargetBytes != sizes[len(sizes)-1-i] {
			t.Fatalf("the largest are %+v", sum.Largest)
		}
	}
	for _, percent := range []int{50, 90, 99, 100} {
		got, want := sum.Jobs[Target].Percentile(float64(percent)), sizes[len(sizes)*percent/100-1]
		if got < want || float64(got) > 1.19*float64(want) {
			t.Errorf("%d%%: got %d for %d", percent, got, want)
		}
	}
}
