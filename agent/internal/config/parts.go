package config

import (
	"path/filepath"
	"reflect"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Marks returns the marks for the disk of an area, and the size of its reserve.
func Marks(c Config, area watcher.Area) (marks plan.Marks, reserve uint64) {
	d := c.Docker.diskConfig
	if area == watcher.AreaWorkspace {
		d = c.Workspace.diskConfig
	}
	return plan.Marks{High: d.High, Low: d.Low, Hold: d.HoldAt}, d.Reserve.bytes
}

// LedgerLimits returns the bounds of the ledger.
func LedgerLimits(c Config) ledger.Limits {
	return ledger.Limits{MaxAge: c.Ledger.MaxAge.Duration, MaxSize: c.Ledger.MaxSize.bytes}
}

// DockerOptions returns the settings of the Docker pruner. The tails of trimmed
// logs go in the workspace if it is usable, as that is the larger disk.
func DockerOptions(c Config, workspaceUsable bool) docker.Options {
	d := c.Docker
	opts := docker.Options{
		Workspace: WorkspacePath(c), Agent: d.Agent, Images: d.Images, Keep: d.Keep, SandboxImages: d.SandboxImages,
		MinAge: d.MinAge.Duration, TrimLogs: d.TrimLogs, LogLimit: d.LogLimit.bytes, Containerd: Address(d.Containerd),
		TailDir: filepath.Join(c.StateDir, "log-tails"),
	}
	if workspaceUsable {
		opts.TailDir = filepath.Join(c.Workspace.Path, prune.Folder, "log-tails")
	}
	return opts
}

// Address returns an engine's address, or the empty string for None.
func Address(setting string) string {
	if setting == None {
		return ""
	}
	return setting
}

// WorkspacePath returns the workspace's folder, or the empty string for None.
func WorkspacePath(c Config) string { return Address(c.Workspace.Path) }

// ContainerOf returns the container that a log source names.
func ContainerOf(source string) (name string, ok bool) { return strings.CutPrefix(source, "docker:") }

// NeedsRestart reports a change that the running parts cannot take. They are
// then built anew from the ledger, and learn the rest again as after a restart.
func NeedsRestart(old, next Config) bool {
	fixed := func(c Config) Config {
		return Config{
			StateDir: c.StateDir, Logs: c.Logs, Listen: c.Listen, Signatures: c.Signatures, DryRun: c.DryRun,
			Workspace: workspaceConfig{Path: c.Workspace.Path},
			Docker:    dockerConfig{Host: c.Docker.Host, Containerd: c.Docker.Containerd, Agent: c.Docker.Agent},
		}
	}
	return !reflect.DeepEqual(fixed(old), fixed(next))
}
