package fleet

import (
	"cmp"
	"slices"
)

// Answer is the sum of a fleet's hosts.
type Answer struct {
	Hosts int  `json:"hosts"`
	Jobs  *int `json:"jobs"`
	Modes
	// Loops are the faults for which several hosts were fenced soon after they started.
	Loops []Loop `json:"loops"`

	hosts []Host
}

// Loop is the sign of a bad image: each VM that replaces a fenced one is fenced in turn.
type Loop struct {
	// Reason is the first fence's. Hosts has a name for each fence.
	Reason string   `json:"reason"`
	Hosts  []string `json:"hosts"`
}

// Total sums hosts, and sorts them by the jobs that they failed.
func Total(hosts []Host) Answer {
	slices.SortStableFunc(hosts, func(a, b Host) int { return cmp.Compare(b.Failed, a.Failed) })
	a := Answer{Hosts: len(hosts), hosts: hosts}
	for _, h := range hosts {
		if h.Jobs != nil {
			a.Jobs = new(valueOf(a.Jobs) + *h.Jobs)
		}
		for _, work := range h.each() {
			a.of(work == h.InDryRun).add(*work)
		}
	}
	var fences []Fence
	for _, work := range a.each() {
		slices.SortStableFunc(work.Losses, func(a, b Loss) int { return cmp.Compare(b.Jobs, a.Jobs) })
		slices.SortStableFunc(work.Contained, func(a, b Contained) int { return cmp.Compare(b.Bytes, a.Bytes) })
		slices.SortStableFunc(work.Fences, func(a, b Fence) int { return a.At.Compare(b.At) })
		fences = append(fences, work.Fences...)
	}
	a.Loops = loopsIn(fences)
	return a
}

func loopsIn(fences []Fence) []Loop {
	loops, index := []Loop{}, map[Fence]int{}
	for _, f := range fences {
		if !f.Early() {
			continue
		}
		fault := Fence{Resource: f.Resource, Cause: f.Cause, Step: f.Step}
		if _, seen := index[fault]; !seen {
			index[fault], loops = len(loops), append(loops, Loop{Reason: f.Reason})
		}
		loops[index[fault]].Hosts = append(loops[index[fault]].Hosts, f.Host)
	}
	return slices.DeleteFunc(loops, func(l Loop) bool { return len(l.Hosts) < 2 })
}
