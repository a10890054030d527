package guard

import (
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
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

// holdHistory is what the disks share of the hold.
type holdHistory struct {
	budget holdBudget
	last   snapshot.Hold
	lastAt time.Time
	// declined is set while a hold that is wanted is only reported.
	declined bool
}

// holdState is what is known of the hold at one decision.
type holdState struct {
	on, allWaiting bool
	// exhausted reports that the budget is used up, and justExpired that this has
	// ended a hold since the last decision.
	exhausted, justExpired bool
	// elapsed is the time since the last decision, and held the part in which jobs waited.
	elapsed, held time.Duration
}

func (p *Policy) readHold(now time.Time, hold snapshot.Hold) holdState {
	h := &p.holds
	state := holdState{on: hold.On, allWaiting: hold.On && hold.AllWaiting, exhausted: h.budget.exhausted(), elapsed: now.Sub(h.lastAt)}
	state.justExpired = state.exhausted && h.last.On
	if hold.On && h.last.On {
		state.held = state.elapsed
	}
	if hold.Problem != "" && h.last.Problem == "" {
		p.out.Log(slog.LevelWarn, "new jobs cannot be held", slog.String("error", hold.Problem))
	}
	h.last, h.lastAt = hold, now
	return state
}

// hold makes new jobs wait while a disk is tight, or an engine or a trial job fails.
func (p *Policy) hold(now time.Time, h snapshot.Host, state holdState) {
	e, worst, purging := effect.Hold{Held: state.held}, roomy, false
	for _, d := range h.Disks {
		g := p.Of(d.Resource)
		purging = purging || g.purge.stage != ""
		if !d.Reading.OK() || !d.Prunable() {
			continue
		}
		if wanted := g.wantsHold(now, d, state); wanted > worst {
			worst, e.For = wanted, d.Resource
		}
	}
	engineFails := slices.ContainsFunc(h.Faults(), func(f snapshot.Fault) bool { return f.Kind == snapshot.EngineFailing })
	if h.Agent.ID != "" && (engineFails || h.Trial.Standing != snapshot.Fit) {
		worst = full
	}
	// The hold is on cargo's lock. Crater's purge waits for every worker, and so for any that waits there.
	mayHold := p.hadWorkspace && !purging && p.fence.Stage != incident.Fenced
	if !mayHold {
		worst = roomy
	}
	e.On = p.holds.budget.step(now, worst, h.Hold.On, h.Hold.Draining)
	// A job that was let go beside a suspended agent would fail, and be reported later.
	if mayHold && p.Fence().Stage.AgentSuspended() {
		e.On = p.holds.budget.prolong()
	}
	p.holds.declined = p.holds.declined && e.On
	p.out.Add(e)
}

// TakeBudgetOf carries on another policy's hold, so that jobs which have waited do
// not wait a whole budget again.
func (p *Policy) TakeBudgetOf(old *Policy) {
	p.holds.budget = old.holds.budget
	p.holds.budget.limit = p.settings.HoldLimit
	for disk, g := range old.guards {
		p.Of(disk).allowance = g.allowance
	}
}
