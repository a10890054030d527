package plan

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Pressure says how badly a disk wants new jobs to wait.
type Pressure int

// The degrees of pressure, in order.
const (
	Roomy Pressure = iota // a new job has room
	Tight                 // a new job may well fail
	Full                  // a new job will fail
)

// holdSlack keeps a hold from ending the instant the disk dips under its mark.
const holdSlack = 0.02

// PressureOn judges one disk. holding says whether jobs wait now.
func PressureOn(d probes.Disk, levels Levels, holding bool) Pressure {
	mark := levels.Hold
	if holding {
		mark = max(mark-holdSlack, levels.High)
	}
	switch {
	case d.Full():
		return Full
	case d.Used() >= mark:
		return Tight
	}
	return Roomy
}

// Hold rations the time for which new jobs are made to wait.
//
// One job takes cargo's lock several times, so separate holds can add up for
// it. They therefore share one budget, Limit, which is renewed only after a
// rest in which every job that waited has got through.
type Hold struct {
	Limit time.Duration

	on     bool
	spent  time.Duration
	last   time.Time // the previous step
	ended  time.Time // when the last hold, and the fetches behind it, ended
	futile bool      // a whole budget brought no relief
}

// Spent reports that the budget is used up.
func (h *Hold) Spent() bool { return h.spent >= h.Limit }

// Step says whether to hold from now on. held reports that the lock is in
// hand, and waiting that a job which an earlier hold delayed is still fetching.
func (h *Hold) Step(now time.Time, pressure Pressure, held, waiting bool) bool {
	if h.on && held {
		h.spent += now.Sub(h.last)
	}
	if h.on || waiting {
		h.ended = now
	} else if now.Sub(h.ended) >= h.Limit/6 {
		h.spent = 0
	}
	h.last = now

	exhausted := h.Spent()
	if pressure == Roomy {
		h.futile = false
	} else if exhausted && h.on {
		h.futile = true
	}
	// Where waiting did not help, stall jobs again only if they would fail.
	h.on = !exhausted && (pressure == Full || (pressure == Tight && !h.futile))
	return h.on
}
