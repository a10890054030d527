package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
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
	// Reason is the first fence's. Hosts has a name for each VM, and a replacement may have the same.
	Reason string   `json:"reason"`
	Hosts  []string `json:"hosts"`
}

// Fleet gathers the hosts that a filter picks. The zero value is empty.
type Fleet struct {
	hosts []Host
	// idle were fenced before their first job, and so have no experiment. The picked one ran between from and to.
	idle     []Host
	from, to time.Time
}

// Add takes what the filter picks of a host.
func (f *Fleet) Add(now time.Time, h archive.Host, filter incident.Filter) {
	if sum, ok := Sum(now, h, filter); ok {
		f.hosts = append(f.hosts, sum)
		for _, p := range periodsOf(h, filter) {
			if f.from.IsZero() || p.From.Before(f.from) {
				f.from = p.From
			}
			if p.To.After(f.to) {
				f.to = p.To
			}
		}
		return
	}
	filter.Experiment = ""
	if sum, ok := Sum(now, h, filter); ok && sum.Jobs != nil && *sum.Jobs == 0 {
		f.idle = append(f.idle, sum)
	}
}

// Hosts lists them, with those that were fenced idle while the experiment ran.
func (f *Fleet) Hosts() []Host {
	during := func(fence Fence) bool { return !fence.At.Before(f.from) && fence.At.Sub(f.to) < loopGap }
	hosts := f.hosts
	for _, h := range f.idle {
		if slices.ContainsFunc(h.each(), func(w *Work) bool { return slices.ContainsFunc(w.Fences, during) }) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// Total sums hosts, and sorts them by the jobs that they failed.
func Total(hosts []Host) Answer {
	slices.SortStableFunc(hosts, func(a, b Host) int {
		lostA, _ := a.lost()
		lostB, _ := b.lost()
		return cmp.Compare(lostB, lostA)
	})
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

// loopGap is the longest from one fence of a loop to the next.
const loopGap = time.Hour

func loopsIn(fences []Fence) []Loop {
	type run struct {
		loop   int
		last   time.Time
		agents map[Fence]bool
	}
	slices.SortStableFunc(fences, func(a, b Fence) int { return a.At.Compare(b.At) })
	loops, runs := []Loop{}, map[Fence]*run{}
	for _, f := range fences {
		if !f.Early() {
			continue
		}
		fault, agent := Fence{Resource: f.Resource, Cause: f.Cause, Step: f.Step}, Fence{Host: f.Host, Fence: incident.Fence{AgentStarted: f.AgentStarted.UTC()}}
		if r := runs[fault]; r == nil || f.At.Sub(r.last) > loopGap {
			runs[fault], loops = &run{loop: len(loops), agents: map[Fence]bool{}}, append(loops, Loop{Reason: f.Reason})
		}
		r := runs[fault]
		if !r.agents[agent] {
			loops[r.loop].Hosts = append(loops[r.loop].Hosts, f.Host)
		}
		r.last, r.agents[agent] = f.At, true
	}
	return slices.DeleteFunc(loops, func(l Loop) bool { return len(l.Hosts) < 2 })
}
