package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/trial"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

func (r *runner) runTrial(e effect.RunTrial) {
	request := trial.Request{Toolchains: e.Toolchains, Installed: e.Installed, Agent: r.look.Agent.Container, AgentStarted: r.look.Agent.Started}
	if r.trials == nil {
		r.run(r.judge.TrialDone(time.Now(), incident.Trial{Outcome: incident.TrialSkipped}))
		return
	}
	r.tasks.start(func(ctx context.Context) {
		result := r.tryJob(ctx, request)
		r.tasks.post(func() {
			r.log.Debug("trial job", "outcome", result.Outcome, "step", result.Step, "error", result.Error, "seconds", result.Seconds)
			r.counter.lastTrial = result
			r.book.Add(tally.Counts{Trials: map[incident.TrialOutcome]int{result.Outcome: 1}, TrialSeconds: result.Seconds})
			r.run(r.judge.TrialDone(time.Now(), result))
		})
	})
}

// tryJob runs a trial job on a host that has trials. It is safe beside the loop.
func (h *host) tryJob(ctx context.Context, request trial.Request) incident.Trial {
	all, _ := h.inventory.List(ctx) // the trial finds an engine that fails
	for _, c := range all {
		h.trials.Saw(c)
	}
	return h.trials.Run(ctx, request)
}

// tryJobByHand is a command's trial. It reports false on a host where none can run.
func (h *host) tryJobByHand(ctx context.Context, agent running.Agent) (incident.Trial, bool) {
	if h.trials == nil || !h.workspaceDir().usable || !h.dockerService().Answer.Last().OK() {
		return incident.Trial{}, false
	}
	return h.tryJob(ctx, trial.Request{Toolchains: h.trials.LastToolchains(), Installed: true, Agent: agent.Container, AgentStarted: agent.Started}), true
}
