package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// agentStart is zero unless the agent's container mounts this very workspace. It is safe beside the loop.
func (h *host) agentStart(ctx context.Context, cfg config.Config) time.Time {
	agent, paths := h.container(ctx, cfg.Docker.Agent), engine.WorkspaceAt(config.WorkspacePath(cfg))
	if !slices.ContainsFunc(agent.Mounts, func(m engine.Mount) bool { return slices.Contains(paths, m.Source) }) {
		return time.Time{}
	}
	return agent.Started
}

// container describes the container that has a name now, or is zero.
func (h *host) container(ctx context.Context, name string) (details engine.Details) {
	if h.inventory != nil {
		details, _ = h.inventory.Inspect(ctx, name) // the probes report an engine that fails
	}
	return details
}
