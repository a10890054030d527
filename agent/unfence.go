package agent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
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
		if err := h.checkFit(ctx); err != nil {
			return "", fmt.Errorf("the agent was not started, since its jobs would fail: %w", err)
		}
		return h.startAgent(ctx)
	})
}

// checkFit returns the first reading for which the daemon would fence the host.
func (h *host) checkFit(ctx context.Context) error {
	for _, s := range h.services {
		if r := s.Answer.Last(); !r.OK() && (s.resource == incident.DockerEngine || r.State != probes.StateMissing) {
			return fmt.Errorf("%s is %s: %s", s.resource, r.State, r.Error)
		}
	}
	if h.workspaceErr != nil && !h.workspaceDir().last().OK() {
		return h.workspaceErr
	}
	for _, f := range h.filesystems() {
		if guard.NoRoom(f.disk) {
			return fmt.Errorf("the %s (%s) is %s", f.resource.Name(), f.path, incident.Fullness(f.disk))
		}
		if r := h.writeProbe(&f.watchedDir, true).Sample(ctx); r.State.Unwritable() {
			return fmt.Errorf("the %s is %s: %s", f.resource.Name(), r.State, r.Error)
		}
	}
	if r := h.dockerService().Write.Sample(ctx); r.State == probes.StateBroken || r.State == probes.StateFull {
		return fmt.Errorf("docker cannot make a container: %s", r.Error)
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
