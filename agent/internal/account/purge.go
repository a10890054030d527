package account

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// purgeBook finds what crater's purge costs. Each worker finishes its crate, and then waits until the purge is over.
type purgeBook struct {
	// began is zero between two purges.
	began time.Time
	// busyAt is when each worker last had a sandbox.
	busyAt map[string]time.Time
}

func (p *purgeBook) noteBusy(now time.Time, m Moment) {
	if p.began.IsZero() {
		return
	}
	note := func(worker string, at time.Time) {
		if at.After(p.busyAt[worker]) {
			p.busyAt[worker] = at
		}
	}
	for _, w := range m.Workers {
		note(w.Name, p.began)
	}
	for _, e := range m.Exits {
		if e.At.After(p.began) {
			note(rustwide.Slot(e.Worker).Worker(), e.At)
		}
	}
	for _, job := range m.Jobs {
		if job.Running && job.Command != rustwide.NoCommand && m.JobsAt.Before(now) {
			note(job.Slot.Worker(), m.JobsAt)
		}
	}
}

// AddPurge takes a turn of crater's purge. The one with which it enters an experiment is routine, and does not count.
func (b *Book) AddPurge(turn crater.Purge) {
	p := &b.purge
	if turn.Stage == crater.PurgeWaiting || turn.Stage == crater.PurgeDeleting && p.began.IsZero() {
		*p = purgeBook{began: turn.At, busyAt: map[string]time.Time{}}
	}
	switch turn.Stage {
	case crater.PurgeDeleting:
		b.Add(tally.Counts{CraterPurges: 1})
		b.jobs.forgetWriters(turn.At, func(rustwide.Slot) bool { return true })
	case crater.PurgeOver:
		var waited float64
		for _, at := range p.busyAt {
			waited += max(turn.At.Sub(at).Seconds(), 0)
		}
		b.Add(tally.Counts{Waits: tally.Waits{Purge: waited}})
		*p = purgeBook{}
	}
}
