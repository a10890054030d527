// Package guard decides how to protect a host: when to prune a disk, hold new jobs,
// give up the job that fills a disk, and take the host out of service. It does no I/O
// and reads no clock: the time, a snapshot and results go in, and effects come out.
//
// A reading may start a step that can be undone, such as a pause or a suspension. A job
// or the host is given up only once all milder steps have been tried and measured.
//
// It does not know which steps the operator has turned off. It asks for every one,
// and is told of those that were declined.
package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Settings are the operator's choices, apart from the marks of each disk.
type Settings struct {
	HoldLimit time.Duration
	// Command is the program to run once a disk has been stuck for CommandAfter.
	Command      string
	CommandAfter time.Duration
}

// Policy is all that is remembered from one decision to the next. One goroutine uses it.
type Policy struct {
	settings Settings
	out      effect.Queue
	guards   map[incident.Resource]*Guard
	// hadWorkspace reports that the last snapshot had a usable one.
	hadWorkspace bool

	holds holdHistory
	// jobs are those that have been paused, until their outcome is known.
	jobs []*containment
	// forgotAt is when the last of them was dropped.
	forgotAt time.Time
	fence    fenceState
	// faultSince is when each present fault began.
	faultSince map[faultKey]time.Time
	sawAgent   bool
	leaks      leakState
}

// Decide acts on a snapshot, from the mildest step to the strongest.
func (p *Policy) Decide(now time.Time, h snapshot.Host) []effect.Effect {
	hold := p.readHold(now, h.Hold)
	p.prune(now, h, hold)
	p.endLeaked(now, h.Agent)
	h = p.asIfDone(now, h)
	p.hold(now, h, hold)
	p.contain(now, h)
	p.fenceIfUnfit(now, h)
	return p.out.Take()
}

func (p *Policy) prune(now time.Time, h snapshot.Host, hold holdState) {
	hasWorkspace := false
	for _, d := range h.Disks {
		g := p.Of(d.Resource)
		g.followPurge(now, d)
		if d.Reading.OK() && d.Workspace {
			hasWorkspace = true
			g.repair.due = g.repair.due || !p.hadWorkspace
		}
		g.step(now, h, d, hold)
	}
	p.hadWorkspace = hasWorkspace
}

// Configure puts new settings to work, and ends every back-off.
func (p *Policy) Configure(settings Settings) {
	p.settings, p.holds.budget.limit = settings, settings.HoldLimit
	for _, g := range p.guards {
		g.passes.retryAt, g.reserve.dueAt = time.Time{}, time.Time{}
	}
}

// Of returns the guard of a disk, which takes the results of its effects.
func (p *Policy) Of(disk incident.Resource) *Guard {
	if p.guards[disk] == nil {
		p.guards[disk] = &Guard{settings: &p.settings, out: &p.out, disk: disk}
	}
	return p.guards[disk]
}

// faultTimer is when something went wrong, and zero while all is well.
type faultTimer struct{ since time.Time }

func (t *faultTimer) update(now time.Time, wrong bool) {
	if !wrong {
		t.since = time.Time{}
	} else if t.since.IsZero() {
		t.since = now
	}
}

func (t faultTimer) lasted(now time.Time) time.Duration {
	if t.since.IsZero() {
		return 0
	}
	return now.Sub(t.since)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
