package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

const (
	// A fence waits this long for the ledger, the receivers and the engine in turn. Their
	// sum is under stopLimit, so a daemon that is stopping sees it through.
	ledgerLimit = 500 * time.Millisecond
	alertLimit  = 3 * time.Second
	killLimit   = time.Second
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
	r.onceStored(ledgerLimit, func(ctx context.Context) func() {
		r.store.awaitDelivery(ctx, alertLimit)
		if r.dryRun.Load() {
			return func() { r.run(r.guards.AgentStopped(time.Now(), "dry_run was turned on")) }
		}
		if agent.Alive() {
			ctx, cancel := context.WithTimeout(ctx, killLimit)
			defer cancel()
			_ = r.client.Kill(ctx, agent.ID)
		}
		err := agent.Kill()
		return func() { r.run(r.guards.AgentStopped(time.Now(), errorText(err))) }
	})
}
