package guard

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// leakState schedules the removal of the sandboxes that an agent leaves behind. One that runs
// on can write to the target of its worker's next job, so this does not wait for a prune.
type leakState struct {
	agent snapshot.Run
	// agentEnded is when the last agent was first missed, and zero while one runs.
	agentEnded   time.Time
	due, running bool
	notBefore    time.Time
}

func (p *Policy) endLeaked(now time.Time, agent snapshot.Agent) {
	s := &p.leaks
	if !agent.Is(s.agent) {
		s.agent, s.agentEnded, s.due, s.notBefore = agent.Run, time.Time{}, true, now
		if agent.ID == "" {
			s.agentEnded = now
		}
	}
	if !s.due || s.running || now.Before(s.notBefore) {
		return
	}
	s.due, s.running = false, true
	e := effect.RemoveLeaked{AgentEnded: s.agentEnded}
	for _, c := range p.Paused() { // their outcome is recorded as they go
		e.Spare = append(e.Spare, c.Sandbox)
	}
	p.out.Add(e)
}

// Mend takes the steps that are safe on any host, and that may let a failed trial pass.
func (p *Policy) Mend() {
	p.leaks.due = true
	p.Of(incident.WorkspaceDisk).RepairAfresh()
}

// LeakedRemoved takes one action of the RemoveLeaked that runs.
func (p *Policy) LeakedRemoved(action incident.Action) []effect.Effect {
	p.out.Log(slog.LevelInfo, "a sandbox has outlived its job",
		slog.String("sandbox", action.What), slog.String("why", action.Why), slog.Bool("removed", action.TookEffect()))
	p.out.Add(effect.RecordAction{Action: action})
	return p.out.Take()
}

// RemoveLeakedDone takes the end of a RemoveLeaked: whether it had to leave a sandbox that may
// be leaked, and whether it failed.
func (p *Policy) RemoveLeakedDone(now time.Time, undecided, failed bool) {
	s := &p.leaks
	s.running, s.due, s.notBefore = false, s.due || undecided || failed, now.Add(moment)
	if failed {
		s.notBefore = now.Add(settleTime)
	}
}
