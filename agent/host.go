package agent

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/workspace"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// The keys of what the ledger remembers for the daemon.
const (
	bookKey       = "book"
	dockerKey     = "docker"
	rootKeyPrefix = "root/" // then the resource
)

// host is the probes and pruners of one machine, as every command that looks
// at it needs them.
type host struct {
	cfg       Config
	workspace *workspace.Workspace
	docker    *docker.Pruner // nil without an engine
	services  []*service
	// places starts with the workspace.
	places []*place
}

// service is Docker or containerd.
type service struct {
	*probes.Service
	resource incident.Resource
	address  string
	place    *place
}

// place is a folder whose filesystem is watched.
type place struct {
	resource incident.Resource
	area     watcher.Area
	// path and probe are unset until an engine has said where its data is.
	path  string
	probe *probes.Probe[probes.Disk]
	// usable is false for a workspace that is missing or is something else.
	// Nothing is then written or removed there.
	usable bool
}

func (p *place) moveTo(path string) {
	if path != "" && path != p.path {
		p.path, p.probe = path, probes.NewDisk(path)
	}
}

func (p *place) last() probes.Reading[probes.Disk] {
	if p.probe == nil {
		return probes.Reading[probes.Disk]{}
	}
	return p.probe.Last()
}

// newHost connects to nothing yet. remembered gives what the ledger stored.
func newHost(cfg Config, remembered func(key string) []byte) (*host, error) {
	h := &host{cfg: cfg, workspace: workspace.New(cfg.Workspace.Path, cfg.Workspace.MinAge.Duration)}
	h.places = []*place{{resource: incident.WorkspaceDisk, area: watcher.AreaWorkspace}}
	h.workspacePlace().moveTo(cfg.Workspace.Path)

	add := func(resource, disk incident.Resource, address string, connect func(string) (*probes.Service, error)) error {
		if address == none {
			return nil
		}
		probe, err := connect(address)
		if err != nil {
			return err
		}
		// An engine that died of a full disk can no longer say which it was.
		p := &place{resource: disk, area: watcher.AreaDocker, usable: true}
		s := &service{Service: probe, resource: resource, address: address, place: p}
		p.moveTo(string(remembered(s.rootKey())))
		h.places, h.services = append(h.places, p), append(h.services, s)
		return nil
	}
	err := errors.Join(
		add(incident.DockerEngine, incident.DockerDisk, cfg.Docker.Host, probes.NewDocker),
		add(incident.Containerd, incident.ContainerdDisk, cfg.Docker.Containerd, probes.NewContainerd),
	)
	if err == nil && cfg.Docker.Host != none {
		h.docker, err = docker.New(cfg.Docker.Host, cfg.dockerOptions(), remembered(dockerKey))
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (s *service) rootKey() string { return rootKeyPrefix + s.address }

func (c Config) dockerOptions() docker.Options {
	d := c.Docker
	opts := docker.Options{
		Workspace: c.Workspace.Path, Agent: d.Agent, Images: d.Images, Keep: d.Keep, SandboxImages: d.SandboxImages,
		MinAge: d.MinAge.Duration, TrimLogs: d.TrimLogs, LogLimit: d.LogLimit.bytes,
		TailDir: filepath.Join(c.StateDir, "log-tails"),
	}
	if d.Containerd != none {
		opts.Containerd = d.Containerd
	}
	if rustwide.Check(c.Workspace.Path) == nil {
		opts.TailDir = filepath.Join(c.Workspace.Path, prune.Folder, "log-tails")
	}
	return opts
}

// dockerHost is the engine's address, or empty for none.
func (c Config) dockerHost() string {
	if c.Docker.Host == none {
		return ""
	}
	return c.Docker.Host
}

func (h *host) workspacePlace() *place { return h.places[0] }

// dockerService is for a host that has a Docker pruner.
func (h *host) dockerService() *service { return h.services[0] }

func (h *host) close() {
	for _, s := range h.services {
		s.Close()
	}
	if h.docker != nil {
		h.docker.Close()
	}
}

// look takes one reading of everything, for a command that runs once.
func (h *host) look(ctx context.Context) {
	for _, s := range h.services {
		s.place.moveTo(s.Answer.Sample(ctx).Value.Root)
	}
	for _, p := range h.places {
		if p.probe != nil {
			p.probe.Sample(ctx)
		}
	}
	h.workspacePlace().usable = h.workspacePlace().last().OK() && rustwide.Check(h.cfg.Workspace.Path) == nil
}

// lookAtHost reads the host once, with what the daemon remembers of it.
func lookAtHost(ctx context.Context, cfg Config) (*host, error) {
	remembered := func(string) []byte { return nil }
	if reader, err := ledger.OpenReader(cfg.StateDir); err == nil {
		defer reader.Close()
		remembered = func(key string) []byte {
			value, _ := reader.Value(ctx, key) // knowing less only keeps more
			return value
		}
	} else if errors.Is(err, ledger.ErrNewer) {
		return nil, err
	}
	h, err := newHost(cfg, remembered)
	if err == nil {
		h.look(ctx)
	}
	return h, err
}

// filesystem is one disk with the places on it, as they stood at one moment.
// The first of them names it.
type filesystem struct {
	place
	members []place
	disk    probes.Disk
	// levels are the strictest of its members' marks.
	levels  plan.Levels
	reserve uint64
}

// filesystems groups the places that were last measured, which may be on one,
// two or three disks.
func (h *host) filesystems() []filesystem {
	var all []filesystem
	// A folder that is not a workspace has no say over a disk that it shares.
	places := slices.Clone(h.places)
	if !places[0].usable {
		places = append(places[1:], places[0])
	}
	for _, p := range places {
		reading := p.last()
		if !reading.OK() {
			continue
		}
		settings := h.cfg.disk(p.area)
		levels := settings.marks().On(reading.Value)
		reserve := plan.ReserveSize(reading.Value, settings.Reserve.bytes)
		i := slices.IndexFunc(all, func(f filesystem) bool { return f.disk.Device == reading.Value.Device })
		if i < 0 {
			all = append(all, filesystem{place: *p, members: []place{*p}, disk: reading.Value, levels: levels, reserve: reserve})
		} else if f := &all[i]; p.usable {
			f.members, f.reserve = append(f.members, *p), max(f.reserve, reserve)
			f.levels = plan.Levels{Low: min(f.levels.Low, levels.Low), High: min(f.levels.High, levels.High), Hold: min(f.levels.Hold, levels.Hold)}
		}
	}
	return all
}

// has reports whether a usable place of the given area is on f.
func (f filesystem) has(area watcher.Area) bool {
	return slices.ContainsFunc(f.members, func(p place) bool { return p.area == area && p.usable })
}

// reserves starts with the one that is kept filled. The others can remain from
// a time when the places were on different disks.
func (f filesystem) reserves() []prune.Reserve {
	var reserves []prune.Reserve
	for _, p := range f.members {
		if p.usable {
			reserves = append(reserves, prune.ReserveIn(p.path))
		}
	}
	return reserves
}
