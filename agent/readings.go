package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	engineEvery     = 2 * time.Second
	engineDownEvery = 500 * time.Millisecond
	memoryEvery     = 3 * time.Second
	agentEvery      = time.Minute
)

// startProbes starts the tasks that take readings. The loop finds them in the probes.
func (d *daemon) startProbes() {
	for _, s := range d.services {
		d.tasks.every(func(ctx context.Context) time.Duration {
			if r := s.Answer.Sample(ctx); r.State == probes.StateDown || r.State == probes.StateHung || r.State == probes.StateMissing {
				return engineDownEvery
			}
			return engineEvery
		})
	}
	if cfg := d.cfg; d.docker != nil {
		d.tasks.start(d.docker.Watch)
		// The agent's start proves that older source folders are dead.
		d.tasks.every(func(ctx context.Context) time.Duration {
			d.workspace.Log.SetAgentStart(agentStart(ctx, cfg))
			return agentEvery
		})
	}
	d.tasks.start(d.kills.Run)
	hasWorkspace := d.hasWorkspace()
	if hasWorkspace {
		d.tasks.every(d.workspace.MeasureTarget)
		if err := d.workspace.Watch(d.tasks.ctx); err != nil {
			d.log.Warn("what jobs open cannot be watched, so while they run cargo-home is pruned only on a full disk", "error", err)
		}
	}
	d.tasks.every(func(ctx context.Context) time.Duration {
		if time.Since(d.memory.Last().At) >= memoryEvery { // sharing the wake-up saves idle time
			d.memory.Sample(ctx)
		}
		if hasWorkspace {
			d.workspace.Observe()
		}
		return time.Second
	})
}

// guardReadings has one reading for each filesystem, and one for each folder
// that could not be measured.
func (d *daemon) guardReadings() []guard.Reading {
	var readings []guard.Reading
	for _, f := range d.disks {
		r := guard.Reading{
			Resource: f.resource, Path: f.path, Area: f.area, Disk: f.last(), Levels: f.levels, FillRate: f.fillRate, ReserveBytes: f.reserve,
			Workspace: f.has(crater.AreaWorkspace), Engine: f.has(crater.AreaDocker), Problem: errorText(d.workspaceErr),
			Write: f.lastWrite(), Growth: f.growth, Jobs: d.jobsOn(f.disk.Device), JobsAt: d.look.At,
		}
		for _, s := range d.services {
			if f.holds(s.data.resource) && s.Answer.Last().OK() {
				r.Writes = append(r.Writes, incident.EngineReading(s.resource, s.address, s.Write.Last()))
			}
		}
		readings = append(readings, r)
	}
	for _, dir := range d.dirs {
		if last := dir.last(); !last.OK() && !last.At.IsZero() {
			readings = append(readings, guard.Reading{Resource: dir.resource, Path: dir.path, Area: dir.area, Disk: last, Write: dir.lastWrite()})
		}
	}
	return readings
}

func (d *daemon) hostReading(hold guard.HoldReading) guard.HostReading {
	r := guard.HostReading{Hold: hold, Looked: d.looked, Suspended: d.foundSuspended, ListedAt: d.look.At, SandboxAt: d.sandboxAt}
	agent := d.look.Agent
	r.Agent = guard.Agent{ID: agent.ID, Started: agent.Started}
	for _, s := range d.services {
		r.Engines = append(r.Engines, guard.EngineReading{
			Answer: incident.EngineReading(s.resource, s.address, s.Answer.Last()), Write: incident.EngineReading(s.resource, s.address, s.Write.Last()),
			Needed: s.resource == incident.DockerEngine || agent.RunsOn(s.address),
		})
	}
	return r
}

// allWorkersWait reports as many fetches behind the hold as the log shows workers.
func (d *daemon) allWorkersWait() bool {
	if !d.hold.On() {
		return false
	}
	workers := len(d.judge.Workers())
	queued, _ := d.workspace.Lock().Queued() // none, if that cannot be told
	return workers > 0 && len(queued) >= workers
}

func (d *daemon) judgeReadings(now time.Time) judge.Readings {
	since := now.Add(-probes.History)
	r := judge.Readings{WorkspaceProblem: errorText(d.workspaceErr), Fenced: d.guards.Fence().Stage == incident.Fenced, Kills: d.kills.Since(since)}
	for _, s := range d.services {
		r.Engines = append(r.Engines, judge.EngineReading{
			Answer:    incident.EngineReading(s.resource, s.address, s.Answer.Last()),
			Write:     incident.EngineReading(s.resource, s.address, s.Write.Last()),
			Disk:      incident.DiskReading(s.data.resource, s.data.path, s.data.last()),
			RootBytes: s.data.last().Value.RootBytes, Filesystem: s.data.resource,
		})
		if i := slices.IndexFunc(d.disks, func(f filesystem) bool { return f.holds(s.data.resource) }); i >= 0 {
			r.Engines[len(r.Engines)-1].Filesystem = d.disks[i].resource
		}
	}
	for _, dir := range d.dirs {
		if write := dir.lastWrite(); write.State == probes.StateReadOnly || write.State == probes.StateBroken {
			r.Dead = append(r.Dead, incident.EngineReading(dir.resource, dir.path, write))
		}
	}
	for _, f := range d.disks {
		if last := f.last(); f.has(crater.AreaWorkspace) && last.OK() && last.Value.Writable().Full() {
			r.FullWorkspace = new(incident.DiskReading(f.resource, f.path, last))
		}
	}
	if d.judge.NeedsExits(now) {
		r.Exits = d.kills.Exits()
	}
	if d.judge.FindingsDue(now) {
		d.memory.Sample(d.tasks.ctx)
		r.Disks, r.EngineHistory = d.diskHistories(since), d.engineHistory(since)
	}
	hung := slices.ContainsFunc(r.Engines, func(e judge.EngineReading) bool { return e.Answer.State == probes.StateHung })
	if len(r.Kills) > 0 || hung || d.judge.FindingsDue(now) {
		r.Memory = d.memory.Since(since)
	}
	return r
}

func (d *daemon) diskHistories(since time.Time) []judge.DiskHistory {
	var disks []judge.DiskHistory
	for _, f := range d.disks {
		disk := judge.DiskHistory{Resource: f.resource, Path: f.path, History: f.probe.Since(since), High: f.levels.High}
		for _, dir := range f.members {
			disk.Areas = append(disk.Areas, dir.area)
		}
		for _, s := range d.services {
			for _, write := range s.Write.Since(since) {
				if f.holds(s.data.resource) && write.State == probes.StateFull {
					disk.WriteFailed = write.Error
				}
			}
		}
		disks = append(disks, disk)
	}
	return disks
}

func (d *daemon) engineHistory(since time.Time) []incident.Reading {
	var readings []incident.Reading
	for _, s := range d.services {
		for _, r := range s.Answer.Since(since) {
			readings = append(readings, incident.EngineReading(s.resource, s.address, r))
		}
		for _, r := range s.Write.Since(since) {
			readings = append(readings, incident.EngineReading(s.resource, s.address, r))
		}
	}
	slices.SortStableFunc(readings, func(a, b incident.Reading) int { return a.At.Compare(b.At) })
	return readings
}
