package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/syslog"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/trial"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// host is the probes and pruners of one machine, as every command that looks
// at it needs them.
type host struct {
	cfg       config.Config
	workspace *workspace.Workspace
	// workspaceErr says why the workspace could not be used at the last check.
	workspaceErr error
	docker       *docker.Pruner    // nil without an engine
	client       *engine.Client    // nil without an engine
	inventory    *engine.Inventory // nil without an engine
	// trials is nil without an engine or a workspace.
	trials   *trial.Trials
	syslog   *syslog.Pruner
	services []*service
	// dirs starts with the workspace. If that is "none", it has no path and no probe,
	// and is never usable.
	dirs []*watchedDir
}

// service is Docker or containerd.
type service struct {
	*probes.Service
	resource incident.Resource
	address  string
	data     *watchedDir
}

// newHost connects to nothing yet. saved is the ledger's values.
func newHost(cfg config.Config, saved map[string][]byte) (*host, error) {
	h := &host{cfg: cfg, workspace: workspace.New(cfg.Workspace.Path, cfg.Workspace.MinAge.Duration)}
	h.syslog = syslog.New(config.Address(cfg.Syslog), cfg.Docker.Agent, cfg.Fence.Unit)
	h.dirs = []*watchedDir{{resource: incident.WorkspaceDisk, area: crater.AreaWorkspace}}
	h.workspaceDir().moveTo(config.WorkspacePath(cfg))

	add := func(resource, disk incident.Resource, address string, connect func(string) (*probes.Service, error)) error {
		if address == config.None {
			return nil
		}
		probe, err := connect(address)
		if err != nil {
			return err
		}
		s := &service{Service: probe, resource: resource, address: address, data: &watchedDir{resource: disk, area: crater.AreaDocker, usable: true}}
		// An engine that died of a full disk can no longer say which it was.
		s.data.moveTo(string(saved[rootKeyPrefix+address]))
		h.dirs, h.services = append(h.dirs, s.data), append(h.services, s)
		return nil
	}
	err := errors.Join(
		add(incident.DockerEngine, incident.DockerDisk, cfg.Docker.Host, probes.NewDocker),
		add(incident.Containerd, incident.ContainerdDisk, cfg.Docker.Containerd, probes.NewContainerd),
	)
	if err == nil && cfg.Docker.Host != config.None {
		h.client, err = engine.New(cfg.Docker.Host)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	if h.client != nil {
		h.inventory = engine.NewInventory(h.client)
		h.docker = docker.New(h.inventory, dockerOptions(cfg, false), saved[dockerKey])
	}
	if h.client != nil && h.hasWorkspace() {
		h.trials = trial.New(cfg.Workspace.Path, h.client, h.docker.NewestSandboxImage, saved[trialKey])
	}
	return h, nil
}

func (h *host) workspaceDir() *watchedDir { return h.dirs[0] }

// hasWorkspace is false on a host where only Docker is guarded.
func (h *host) hasWorkspace() bool { return h.cfg.Workspace.Path != config.None }

// dockerService is for a host that has a Docker pruner.
func (h *host) dockerService() *service { return h.services[0] }

func (h *host) close() {
	for _, s := range h.services {
		s.Close()
	}
	if h.client != nil {
		h.client.Close()
	}
}

// checkWorkspace finds out whether the workspace can be used. It touches it, and
// calls lock, only after a good reading: a hung mount would never answer.
func (h *host) checkWorkspace(lock func(path string) error) {
	dir := h.workspaceDir()
	switch reading := dir.last(); {
	case !h.hasWorkspace():
		return
	case reading.State == probes.StateMissing:
		h.workspaceErr = fmt.Errorf("%s %w", dir.path, missingError{})
	case !reading.OK():
		h.workspaceErr = fmt.Errorf("%s is %s: %s", dir.path, reading.State, reading.Error)
	default:
		h.workspaceErr = cmp.Or(lock(dir.path), rustwide.Check(dir.path))
	}
	if usable := h.workspaceErr == nil; usable != dir.usable {
		dir.usable = usable
		h.configurePruners()
	}
}

// missingError is fs.ErrNotExist, worded to follow a folder's path.
type missingError struct{}

func (missingError) Error() string { return "does not exist" }
func (missingError) Unwrap() error { return fs.ErrNotExist }

func (h *host) configurePruners() {
	h.workspace.SetMinAge(h.cfg.Workspace.MinAge.Duration)
	if h.docker != nil {
		opts := dockerOptions(h.cfg, h.workspaceDir().usable)
		if h.workspaceDir().usable {
			opts.WorkspacePruner = h.workspace
		}
		h.docker.SetOptions(opts)
	}
}

// marksOf returns the marks for the disk of an area, and the size of its reserve.
func marksOf(c config.Config, area crater.Area) (marks plan.Marks, reserve uint64) {
	d := c.Docker.Disk
	if area == crater.AreaWorkspace {
		d = c.Workspace.Disk
	}
	return plan.Marks{High: d.High, Low: d.Low, Hold: d.HoldAt}, d.Reserve.Bytes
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

// agentStart returns when the agent started, or zero if it does not mount this workspace.
// It is safe beside the loop.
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
