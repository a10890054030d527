package agent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const restartLimit = time.Minute

// Unfence brings back the agent, unless its jobs would fail, and says what it did.
func Unfence(ctx context.Context, cfg config.Config) (done string, err error) {
	return onHost(ctx, cfg, func(ctx context.Context, h *host) (string, error) {
		if h.client == nil {
			return "", errors.New("docker.host is none, so there is no agent to start")
		}
		if err := h.checkJobsCanRun(ctx); err != nil {
			return "", fmt.Errorf("the agent was not started, since its jobs would fail: %w", err)
		}
		return h.startAgent(ctx)
	})
}

// checkJobsCanRun returns the first fault for which the daemon would suspend or fence the agent.
func (h *host) checkJobsCanRun(ctx context.Context) error {
	if h.workspaceErr != nil && !h.workspaceDir().last().OK() {
		return h.workspaceErr
	}
	if answer := h.dockerService().Answer.Last(); answer.State == probes.StateDenied {
		return errors.New(answer.Error)
	} else if answer.OK() {
		h.dockerService().Write.Sample(ctx)
	}
	host, look := h.probeOnce(ctx)
	if faults := host.Faults(); len(faults) > 0 {
		return errors.New(strings.TrimSuffix(faults[0].Reason+": "+faults[0].Detail, ": "))
	}
	if t, ran := h.tryJobByHand(ctx, look.Agent); ran && t.Outcome != incident.TrialPassed && t.Outcome != incident.TrialSkipped {
		return fmt.Errorf("%s: %s. %s", t.Failure(), strings.TrimSuffix(t.Error, "."), t.Step.Advice())
	}
	return nil
}

func (h *host) startAgent(ctx context.Context) (done string, err error) {
	name, unit := h.cfg.Docker.Agent, h.cfg.Fence.Unit
	details, err := h.client.InspectContainer(ctx, name)
	switch agent := (process.Container{ID: details.ID, PID: details.PID}); {
	case err == nil && agent.Suspended():
		return "Resumed " + name + ".", agent.Resume()
	case err == nil && details.Running:
		return name + " is running already.", nil
	case err == nil:
		return "Started the container " + name + ".", h.client.Start(ctx, details.ID)
	case !engine.IsNotFound(err):
		return "", err
	case unit == "":
		return "", fmt.Errorf("the container %s is gone and fence.unit is empty: start the agent as the host does at boot", name)
	}
	ctx, cancel := context.WithTimeout(ctx, restartLimit)
	defer cancel()
	if out, err := exec.CommandContext(ctx, "systemctl", "restart", "--", unit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("the container %s is gone, and `systemctl restart %s` failed (%w: %s): correct fence.unit, or reboot the host",
			name, unit, err, plaintext.Line(strings.TrimSpace(string(out))))
	}
	return "Restarted the unit " + unit + ". `crater-sidecar status` shows the fence lifted once the agent runs.", nil
}
