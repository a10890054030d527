package guard

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// fenceState is how far the host has been taken out of service.
//
// The agent is first suspended, which is instant and can be undone. It then takes no crate
// and reports no failure while the fault is cured or confirmed, and the alert leaves.
// The exported fields outlive a restart.
type fenceState struct {
	incident.Fence
	Agent    snapshot.Run      `json:"agent"`
	Resource incident.Resource `json:"resource"`
	Cause    crater.Cause      `json:"cause"`
	Advice   string            `json:"advice,omitempty"`

	// declined is set if the steps are only reported, and found for a suspension of which no record is left.
	declined, found bool
	stopping        bool // a StopAgent runs
	notBefore       time.Time
}

// Fence returns how the fence stands. It is zero on a host that is in service.
func (p *Policy) Fence() incident.Fence {
	if p.fence.declined && p.fence.Stage == incident.Suspended {
		return incident.Fence{}
	}
	return p.fence.Fence
}

// FencedFor names the part of the host whose fault the fence is for.
func (p *Policy) FencedFor() incident.Resource { return p.fence.Resource }

type faultKey struct {
	part incident.Resource
	kind snapshot.FaultKind
}

// demand is a fault for which the agent must be suspended, or with stop set, stopped.
type demand struct {
	snapshot.Fault
	stop bool
}

// strongestDemand times the faults, and returns the one that asks most of the agent, if any does.
func (p *Policy) strongestDemand(now time.Time, h snapshot.Host) (worst *demand) {
	ask := func(f snapshot.Fault, suspend, stop bool) {
		if stop || suspend && worst == nil {
			worst = &demand{f, stop}
		}
	}
	since := map[faultKey]time.Time{}
	for _, f := range h.Faults() {
		if f.Kind == snapshot.DiskFull {
			continue
		}
		key := faultKey{f.Part, f.Kind}
		since[key] = cmp.Or(p.faultSince[key], now)
		lasted := min(now.Sub(since[key]), now.Sub(f.WorkedAt))
		p.reportWriteFault(now, h, f, lasted)
		if f.Kind == snapshot.TrialFailing {
			ask(f, now.Sub(since[key]) < longestSuspension, h.Trial.Standing == snapshot.Unfit)
		} else {
			ask(f, f.Kind == snapshot.DiskDead, lasted >= stopAfter[f.Kind])
		}
	}
	p.faultSince = since
	for _, d := range h.Disks {
		suspend, stop := p.judgeFull(now, h, d)
		reason := fmt.Sprintf("the %s is full", d.Resource.Name())
		if stop {
			reason += " of data that is not crater's"
		}
		ask(snapshot.Fault{Resource: d.Resource, Cause: crater.CauseDiskFull, Reason: reason}, suspend, stop)
	}
	return worst
}

func (p *Policy) reportWriteFault(now time.Time, h snapshot.Host, f snapshot.Fault, lasted time.Duration) {
	c := map[snapshot.FaultKind]*condition.Condition{snapshot.DiskDead: condition.DiskDead, snapshot.DiskHung: condition.DiskHung}[f.Kind]
	if d := h.DiskOf(f.Part); c != nil {
		p.out.Add(effect.Report{At: now, Condition: c, Resource: f.Resource, Facts: condition.Facts{
			Lasted: lasted, Area: d.Area, Reason: f.Detail, Readings: []incident.Reading{d.WriteReading()},
		}})
	}
}

func (p *Policy) fenceIfUnfit(now time.Time, h snapshot.Host) {
	f, agent, worst := &p.fence, h.Agent, p.strongestDemand(now, h)
	if !p.sawAgent && agent.ID != "" {
		p.sawAgent = true
		if agent.FoundSuspended && !f.Agent.Is(agent.Run) {
			*f = fenceState{Fence: incident.Fence{Stage: incident.Suspended, At: now, Reason: "the daemon found it so"}, Agent: agent.Run, found: true}
		}
		f.notBefore = now.Add(2 * moment) // every probe gets its say before an earlier daemon's step goes on or is undone
	}
	switch {
	case f.Stage.OutOfService():
		p.followStop(now, agent)
	case agent.ID == "": // it may be back, or be found
	case f.Stage != "" && (worst == nil || !f.Agent.Is(agent.Run)):
		if !now.Before(f.notBefore) {
			p.release(now)
		}
	case worst == nil:
	case f.Stage == "" || f.found:
		p.enter(now, incident.Suspended, agent.Run, worst.Fault)
		p.out.Add(effect.SuspendAgent{})
	case f.Stage == incident.WouldFence:
		p.reportFence(now)
	case worst.stop && f.declined:
		p.enter(now, incident.WouldFence, agent.Run, worst.Fault)
		p.reportFence(now)
		p.recordStop(now, "")
	case worst.stop:
		p.enter(now, incident.Stopping, agent.Run, worst.Fault)
		p.followStop(now, agent)
	}
}

func (p *Policy) enter(now time.Time, stage incident.FenceStage, agent snapshot.Run, cause snapshot.Fault) {
	p.fence = fenceState{
		Fence: incident.Fence{Stage: stage, At: now, Reason: cause.Reason, AgentStarted: agent.Started},
		Agent: agent, Resource: cause.Resource, Cause: cause.Cause, Advice: cause.Advice,
		declined: p.fence.declined,
	}
	if stage != incident.Suspended { // a suspension is logged where it is made
		p.out.Log(slog.LevelWarn, "new jobs would fail", slog.String("agent", string(stage)), slog.String("fault", cause.Reason))
	}
}

// release lets a suspended agent go on.
func (p *Policy) release(now time.Time) {
	if f := p.fence; !f.declined {
		p.out.Add(effect.ResumeAgent{Found: f.found, After: now.Sub(f.At)})
	}
	p.fence = fenceState{}
}

// followStop sees a stop through, even if the fault has passed: the alert has said
// so, and the failures that the agent has not reported must not be.
func (p *Policy) followStop(now time.Time, agent snapshot.Agent) {
	f := &p.fence
	switch {
	case f.stopping:
	case agent.ID != "" && !f.Agent.Is(agent.Run):
		p.lift(now)
		return
	case f.Stage == incident.Stopping && agent.Sought && !now.Before(f.notBefore):
		f.stopping = true
		p.out.Add(effect.StopAgent{})
	}
	p.reportFence(now)
}

func (p *Policy) lift(now time.Time) {
	p.fence.Stage = incident.Lifted
	p.reportFence(now)
	p.out.Log(slog.LevelInfo, "an agent runs, so the fence is lifted")
	p.fence = fenceState{}
}

// AgentStopped takes the end of a StopAgent.
func (p *Policy) AgentStopped(now time.Time, problem string) []effect.Effect {
	f := &p.fence
	f.stopping, f.notBefore = false, now.Add(5*moment)
	if problem == "" {
		f.Stage = incident.Fenced
		p.out.Log(slog.LevelError, "stopped the agent", slog.String("fault", f.Reason))
	} else {
		p.out.Log(slog.LevelError, "the agent could not be stopped", slog.String("error", problem))
	}
	p.reportFence(now)
	p.recordStop(now, problem)
	return p.out.Take()
}

// Stop returns what must be undone when the daemon stops.
func (p *Policy) Stop(now time.Time) []effect.Effect {
	if p.fence.Stage == incident.Suspended {
		p.release(now)
	}
	return p.out.Take()
}

func (p *Policy) reportFence(now time.Time) {
	f := &p.fence
	p.out.Add(effect.Report{At: now, Condition: condition.HostFenced(f.Cause), Resource: f.Resource, Facts: condition.Facts{Fence: f.Fence, Advice: f.Advice}})
}

func (p *Policy) recordStop(now time.Time, problem string) {
	f := &p.fence
	p.out.Add(effect.RecordAction{Resource: f.Resource, Cause: f.Cause, Action: incident.Action{
		At: now, Kind: incident.StopAgent, What: "the agent", Why: f.Reason, DryRun: f.declined, Error: problem,
	}})
}
