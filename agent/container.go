package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// agentStart is zero unless the agent's container mounts this very workspace.
func agentStart(ctx context.Context, cfg config.Config) time.Time {
	agent, paths := agentDetails(ctx, cfg.Docker.Host, cfg.Docker.Agent), engine.WorkspaceAt(config.WorkspacePath(cfg))
	if !slices.ContainsFunc(agent.Mounts, func(m engine.Mount) bool { return slices.Contains(paths, m.Source) }) {
		return time.Time{}
	}
	return agent.Started
}

// agentDetails describes the agent's container, or is zero.
func agentDetails(ctx context.Context, address, name string) engine.Details {
	client, err := engine.New(address)
	if err != nil {
		return engine.Details{}
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	details, _ := client.InspectContainer(ctx, name) // the probes report an engine that fails
	return details
}
