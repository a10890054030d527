package guard

import (
	"log/slog"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// longestSuspension is well under the minute after which a VM whose agent does not
	// answer is replaced.
	longestSuspension = 25 * time.Second
	// probesReadyIn is how long after a start every probe has had its say.
	probesReadyIn = 2 * time.Second
	stopRetry     = 5 * time.Second
)

// Agent names one run of the agent. It is zero while none is known to run.
type Agent struct {
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
}

func (a Agent) same(other Agent) bool { return a.ID == other.ID && a.Started.Equal(other.Started) }

// HostReading is what is known of the host, apart from its disks.
type HostReading struct {
	Hold HoldReading
	// Looked is set once Agent has been looked for, and Suspended if the first that
	// was found was so.
	Looked, Suspended bool
	Agent             Agent
	// ListedAt is when Docker last listed its containers, and SandboxAt when it made
	// the newest sandbox that has been seen to run.
	ListedAt, SandboxAt time.Time
	Engines             []EngineReading
}

// fenceState is how far the host has been taken out of service.
//
// The agent is first suspended, which is instant and can be undone. It then takes
// no crate and reports no failure while a prune tries its best and the alert leaves.
// The exported fields outlive a restart; a suspension is found again in the agent itself.
type fenceState struct {
	incident.Fence
	Agent    Agent             `json:"agent"`
	Resource incident.Resource `json:"resource"`
	Cause    crater.Cause      `json:"cause"`

	stopping  bool // a StopAgent runs
	notBefore time.Time
}

// stopped reports an agent that will record nothing more.
func (f *fenceState) stopped() bool {
	return f.Stage == incident.Stopping || f.Stage == incident.Fenced
}

// Fence returns how the fence stands. It is zero on a host that is in service.
func (s *Set) Fence() incident.Fence { return s.fence.Fence }

// agentHasLeft reports that the agent which started a job no longer runs.
func (s *Set) agentHasLeft(job Job) bool {
	return s.fence.Stage == incident.Fenced || s.agent.Started.Sub(job.Created) > time.Second // Created is in whole seconds
}

// mayFence reports that there is an agent to stop, and leave to do so.
func (s *Set) mayFence() bool { return s.settings.FenceEnabled && s.agent.ID != "" }

func (s *Set) stepFence(now time.Time, host HostReading, faults []fault) {
	f := &s.fence
	if !host.Looked {
		return
	}
	if !s.sawAgent && host.Suspended && (!f.stopped() || !f.Agent.same(s.agent)) {
		*f = fenceState{Fence: incident.Fence{Stage: incident.Suspended, At: now, Reason: "the daemon found it so"}, Agent: s.agent, notBefore: now.Add(probesReadyIn)}
	}
	s.sawAgent = s.sawAgent || s.agent.ID != ""
	i := slices.IndexFunc(faults, func(f fault) bool { return f.final })
	if i < 0 {
		i = slices.IndexFunc(faults, func(f fault) bool { return f.urgent })
	}
	var worst *fault
	if i >= 0 && s.mayFence() {
		worst = &faults[i]
	}

	switch {
	case f.stopped():
		s.followStop(now)
	case f.Stage == incident.Suspended && (worst == nil || s.settings.DryRun || !f.Agent.same(s.agent)):
		if !now.Before(f.notBefore) {
			s.out.Add(effect.ResumeAgent{})
			s.out.Log(slog.LevelInfo, "the agent goes on", slog.Duration("suspended_for", now.Sub(f.At).Round(time.Millisecond)))
			*f = fenceState{}
		}
	case worst == nil:
		*f = fenceState{}
	case s.settings.DryRun:
		if worst.final || f.Stage == incident.WouldFence {
			s.planFence(now, *worst)
		}
	default:
		s.advanceFence(now, *worst)
	}
}

func (s *Set) planFence(now time.Time, cause fault) {
	if s.fence.Stage == incident.WouldFence {
		s.reportFence(now)
		return
	}
	s.enter(now, incident.WouldFence, cause)
	s.reportFence(now)
	s.recordStop(now, "")
}

func (s *Set) advanceFence(now time.Time, cause fault) {
	f := &s.fence
	if f.Stage != incident.Suspended {
		s.out.Add(effect.SuspendAgent{})
		s.enter(now, incident.Suspended, cause)
	}
	if cause.final || now.Sub(f.At) >= longestSuspension {
		s.enter(now, incident.Stopping, cause)
		s.followStop(now)
	}
}

func (s *Set) enter(now time.Time, stage incident.FenceStage, cause fault) {
	s.fence = fenceState{Fence: incident.Fence{Stage: stage, At: now, Reason: cause.reason}, Agent: s.agent, Resource: cause.resource, Cause: cause.cause}
	s.out.Log(slog.LevelWarn, "new jobs would fail", slog.String("agent", string(stage)), slog.String("fault", cause.reason))
}

// followStop sees a stop through, even if the fault has passed: the alert has said
// so, and the failures that the agent has not reported must not be.
func (s *Set) followStop(now time.Time) {
	f := &s.fence
	switch {
	case f.stopping:
	case s.agent.ID != "" && (!f.Agent.same(s.agent) || (f.Stage == incident.Stopping && (!s.settings.FenceEnabled || s.settings.DryRun))):
		s.out.Add(effect.ResumeAgent{})
		f.Stage = incident.Lifted
		s.reportFence(now)
		s.out.Log(slog.LevelInfo, "an agent runs again, so the fence is lifted")
		*f = fenceState{}
		return
	case f.Stage == incident.Stopping && !now.Before(f.notBefore):
		f.stopping = true
		s.out.Add(effect.StopAgent{})
	}
	s.reportFence(now)
}

// AgentStopped takes the end of a StopAgent.
func (s *Set) AgentStopped(now time.Time, problem string) []effect.Effect {
	f := &s.fence
	f.stopping, f.notBefore = false, now.Add(stopRetry)
	if problem == "" {
		f.Stage = incident.Fenced
		s.out.Log(slog.LevelError, "stopped the agent", slog.String("fault", f.Reason))
	} else {
		s.out.Log(slog.LevelError, "the agent could not be stopped", slog.String("error", problem))
	}
	s.reportFence(now)
	s.recordStop(now, problem)
	return s.out.Take()
}

// Stop returns what must be undone when the daemon stops.
func (s *Set) Stop() []effect.Effect {
	if s.fence.Stage != incident.Suspended {
		return nil
	}
	s.fence = fenceState{}
	return []effect.Effect{effect.ResumeAgent{}}
}

func (s *Set) reportFence(now time.Time) {
	f := &s.fence
	s.out.Add(effect.Report{At: now, Condition: condition.HostFenced(f.Cause), Resource: f.Resource, Facts: condition.Facts{Fence: f.Fence, DryRun: s.settings.DryRun}})
}

func (s *Set) recordStop(now time.Time, problem string) {
	f := &s.fence
	s.out.Add(effect.RecordAction{Resource: f.Resource, Cause: f.Cause, Action: incident.Action{
		At: now, Kind: incident.StopAgent, What: "the agent", Why: f.Reason, DryRun: f.Stage == incident.WouldFence, Error: problem,
	}})
}
