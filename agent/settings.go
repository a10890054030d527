package agent

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// marksOf returns the marks for the disk of an area, and the size of its reserve.
func marksOf(c config.Config, area crater.Area) (marks plan.Marks, reserve uint64) {
	d := c.Docker.Disk
	if area == crater.AreaWorkspace {
		d = c.Workspace.Disk
	}
	return plan.Marks{High: d.High, Low: d.Low, Hold: d.HoldAt}, d.Reserve.Bytes
}

// ledgerLimits returns the bounds of the ledger.
func ledgerLimits(c config.Config) ledger.Limits {
	return ledger.Limits{MaxAge: c.Ledger.MaxAge.Duration, MaxSize: c.Ledger.MaxSize.Bytes}
}

// dockerOptions returns the settings of the Docker pruner. The tails of trimmed
// logs go in the workspace if it is usable, as that is the larger disk.
func dockerOptions(c config.Config, workspaceUsable bool) docker.Options {
	d := c.Docker
	opts := docker.Options{
		Workspace: config.WorkspacePath(c), Agent: d.Agent, AnyImage: d.Images == config.UnusedImages, Keep: d.Keep, SandboxImages: d.SandboxImages,
		MinAge: d.MinAge.Duration, TrimLogs: d.TrimLogs, LogLimit: d.LogLimit.Bytes, Containerd: config.Address(d.Containerd),
		TailDir: filepath.Join(c.StateDir, "log-tails"),
	}
	if source := "docker:" + d.Agent; slices.Contains(c.Logs, source) {
		opts.AgentPosition = func(ctx context.Context) watcher.Position {
			return ledger.Position(ctx, c.StateDir, newHandover(c), source)
		}
	}
	if workspaceUsable {
		opts.TailDir = filepath.Join(c.Workspace.Path, prune.Folder, "log-tails")
	}
	return opts
}
