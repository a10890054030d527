package agent

// This file has the last resorts: the fence, and the operator's command for a stuck disk.

import (
	"context"
	"os"
	"os/exec"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// A fence waits this long for the ledger, the receivers and the engine in turn. Their
	// sum is under stopLimit, so a daemon that is stopping sees it through.
	ledgerLimit = 500 * time.Millisecond
	alertLimit  = 3 * time.Second
	killLimit   = time.Second
)

func (r *runner) suspendAgent() {
	r.policyChanged = true
	r.log.Warn("suspending the agent, since new jobs would fail", "fault", r.policy.Fence().Reason)
	if err := r.look.Agent.Suspend(); err != nil {
		r.log.Error("the agent could not be suspended", "error", err)
	}
}

func (r *runner) resumeAgent(e effect.ResumeAgent) {
	r.policyChanged = true
	r.log.Info("the agent goes on", "suspended_for", e.After.Round(time.Millisecond))
	if err := r.look.Agent.Resume(); err != nil {
		r.log.Error("the agent could not be resumed", "error", err)
	}
}

// stopAgent sends a signal, which works when the engine or its disk does not. It asks the
// engine first only if a restart policy could bring the agent back. A slow engine that finds
// the process gone can report exit code 0, and systemd then forgets the agent's transient unit.
func (r *runner) stopAgent(e effect.StopAgent) {
	agent := r.look.Agent
	r.sendAtOnce = true
	r.onceStored(ledgerLimit, func(ctx context.Context) func() {
		r.store.awaitDelivery(ctx, alertLimit)
		if !r.may(e.Needs()) {
			return r.declineLate(e)
		}
		if agent.Alive() && !agent.AutoRemove {
			ctx, cancel := context.WithTimeout(ctx, killLimit)
			defer cancel()
			_ = r.client.Kill(ctx, agent.ID)
		}
		err := agent.Kill()
		return func() { r.run(r.policy.AgentStopped(time.Now(), errorText(err))) }
	})
}

const (
	// commandDelay lets the alert and the record out before a command that may
	// well turn the host off.
	commandDelay = 3 * time.Second
	commandLimit = 5 * time.Minute
)

// runCommand runs the operator's command. It never logs the arguments, which may hold a token.
func (r *runner) runCommand(e effect.RunCommand) {
	command, id := r.cfg.Stuck.Command, r.tracker.DiskIncident(e.Disk)
	r.run(r.policy.Of(e.Disk).CommandStarted(time.Now()))
	r.log.Warn("running the command for a stuck disk", "program", command[0], "id", id)
	env := append(os.Environ(), "CRATER_SIDECAR_INCIDENT="+id, "CRATER_SIDECAR_RESOURCE="+string(e.Disk), "CRATER_SIDECAR_HOST="+r.cfg.Host)
	r.tasks.group.Go(func() { // not tasks.start: it is recorded as run, so it must run even during a stop
		pause.For(r.tasks.ctx, commandDelay)
		if !r.may(e.Needs()) {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Env = env
		if err := cmd.Run(); err != nil {
			r.log.Error("the command for a stuck disk failed, and is not run again", "program", command[0], "error", err)
			r.tasks.post(func() { r.run(r.policy.Of(e.Disk).CommandFailed(time.Now(), err.Error())) })
		}
	})
}
