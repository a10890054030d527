package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// pressure says how badly a disk wants new jobs to wait.
type pressure int

// The degrees of pressure, in order.
const (
	roomy pressure = iota // a new job has room
	tight                 // a new job may well fail
	full                  // a new job will fail
)

// holdSlack keeps a hold from ending the instant the disk dips under its mark.
const holdSlack = 0.02

// pressureOn judges one disk. holding says whether jobs wait now.
func pressureOn(d probes.Disk, levels plan.Levels, holding bool) pressure {
	d = d.Writable()
	mark := levels.Hold
	if holding {
		mark = max(mark-holdSlack, levels.High)
	}
	switch {
	case d.Full():
		return full
	case d.Used() >= mark:
		return tight
	}
	return roomy
}

// holdBudget bounds the time for which new jobs are made to wait.
//
// One job takes cargo's lock several times, so separate holds can add up for
// it. They therefore share one budget, limit, which is renewed only after a
// rest in which every job that waited has got through.
type holdBudget struct {
	limit time.Duration

	on    bool
	spent time.Duration
	last  time.Time // the previous step
	ended time.Time // when the last hold, and the fetches behind it, ended
}

// exhausted reports that the budget is used up.
func (h *holdBudget) exhausted() bool { return h.spent >= h.limit }

// step says whether to hold from now on. held reports that the lock is in
// hand, and waiting that a job which an earlier hold delayed is still fetching.
func (h *holdBudget) step(now time.Time, worst pressure, held, waiting bool) bool {
	if h.on && held {
		h.spent += now.Sub(h.last)
	}
	if h.on || waiting {
		h.ended = now
	} else if now.Sub(h.ended) >= h.limit/6 {
		h.spent = 0
	}
	h.last = now
	h.on = worst != roomy && !h.exhausted()
	return h.on
}

// longestHold is under the time after which cargolock kills its own process.
const longestHold = 108 * time.Second

// prolong keeps jobs waiting past the limit, for as long as that is safe.
func (h *holdBudget) prolong() bool {
	h.on = h.spent < longestHold
	return h.on
}
