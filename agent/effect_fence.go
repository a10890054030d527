package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

const (
	// alertLimit is how long a fence waits for the ledger, and then for the receivers.
	alertLimit = 2500 * time.Millisecond
	// killLimit is how long the engine gets to stop the agent itself.
	killLimit = 2 * time.Second
)

func (r *runner) SuspendAgent(effect.SuspendAgent) {
	if err := r.look.Agent.Suspend(); err != nil {
		r.log.Error("the agent could not be suspended", "error", err)
	}
}

func (r *runner) ResumeAgent(effect.ResumeAgent) {
	if err := r.look.Agent.Resume(); err != nil {
		r.log.Error("the agent could not be resumed", "error", err)
	}
}

// StopAgent asks the engine first, so that no restart policy brings the agent back.
// The signal works when the engine, or its disk, does not.
func (r *runner) StopAgent(effect.StopAgent) {
	agent := r.look.Agent
	r.sendAtOnce = true
	r.onceStored(alertLimit, func(ctx context.Context) func() {
		r.store.awaitDelivery(ctx, alertLimit)
		if agent.Alive() {
			ctx, cancel := context.WithTimeout(ctx, killLimit)
			defer cancel()
			_ = r.client.Kill(ctx, agent.ID)
		}
		err := agent.Kill()
		return func() { r.run(r.guards.AgentStopped(time.Now(), errorText(err))) }
	})
}
