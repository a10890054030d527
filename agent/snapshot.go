package agent

import (
	"context"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// snapshot is the host as its probes last read it, with the agent and the jobs of a look.
func (h *host) snapshot(disks []filesystem, look running.Look) snapshot.Host {
	s := snapshot.Host{Jobs: look.Jobs, JobsAt: look.At, WorkspaceProblem: errorText(h.workspaceErr)}
	s.Agent.Run = snapshot.Run{ID: look.Agent.ID, Started: look.Agent.Started}
	for _, f := range disks {
		d := f.snapshot()
		d.Holds, d.Levels, d.Growth, d.ReserveBytes = nil, f.levels, f.growth, f.reserve
		d.Workspace, d.Engine = f.has(crater.AreaWorkspace), f.has(crater.AreaDocker)
		for _, dir := range f.members {
			d.Holds = append(d.Holds, dir.resource)
		}
		s.Disks = append(s.Disks, d)
	}
	for _, dir := range h.dirs {
		if last := dir.last(); !last.OK() && !last.At.IsZero() {
			s.Disks = append(s.Disks, dir.snapshot())
		}
	}
	for _, e := range h.services {
		answer := e.Answer.Last()
		s.Engines = append(s.Engines, snapshot.Engine{
			Answer: incident.EngineReading(e.resource, e.address, answer), Write: incident.EngineReading(e.resource, e.address, e.Write.Last()),
			Data: e.data.resource,
			// With no agent to tell by, a containerd counts unless it was never there.
			Needed: e.resource == incident.DockerEngine || look.Agent.RunsOn(e.address) || look.Agent.ID == "" && answer.State != probes.StateMissing,
		})
	}
	return s
}

func (w *watchedDir) snapshot() snapshot.Disk {
	return snapshot.Disk{Resource: w.resource, Path: w.path, Area: w.area, Holds: []incident.Resource{w.resource}, Reading: w.last(), Write: w.lastWrite()}
}

// takeSnapshot is snapshot plus what only the daemon knows: the hold, the workers and the trial.
func (d *daemon) takeSnapshot() snapshot.Host {
	s := d.snapshot(d.disks, d.look)
	s.Agent.Sought, s.Agent.FoundSuspended, s.SandboxAt, s.Exits = d.looked, d.foundSuspended, d.sandboxAt, d.kills.Exits()
	workers := d.judge.Workers()
	s.Hold = snapshot.Hold{On: d.hold.On(), Draining: d.hold.Draining(), AllWaiting: len(workers) > 0 && d.heldJobs >= len(workers), Problem: errorText(d.hold.Err())}
	s.Jobs, s.Trial = slices.Clone(s.Jobs), d.judge.Trial()
	for i, job := range s.Jobs {
		s.Jobs[i].Worker = crater.Worker{Name: job.Slot.Worker()}
		if at := slices.IndexFunc(workers, func(w crater.Worker) bool { return w.Name == job.Slot.Worker() }); at >= 0 {
			s.Jobs[i].Worker = workers[at]
		}
	}
	return s
}

// probeOnce takes a snapshot for a command. It tests each disk by opening a file, and writes nothing.
func (h *host) probeOnce(ctx context.Context) (snapshot.Host, running.Look) {
	for _, dir := range h.dirs {
		if dir.usable && dir.last().OK() {
			dir.writes = &writeWatch{probe: h.writeProbe(dir, true)}
			dir.writes.probe.Sample(ctx)
		}
	}
	var look running.Look
	if h.inventory != nil && h.dockerService().Answer.Last().OK() {
		look = running.New(h.inventory, config.WorkspacePath(h.cfg), h.cfg.Docker.Agent, running.Agent{}).Look(ctx)
	}
	return h.snapshot(h.filesystems(), look), look
}
