package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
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
		listeners := []engine.Listener{d.kills.Listen, d.docker.Listen, d.watchFootprints()}
		if d.trials != nil {
			listeners = append(listeners, d.trials.Listen)
		}
		d.tasks.start(func(ctx context.Context) { d.inventory.Follow(ctx, listeners...) })
		// The agent's start proves that older source folders are dead.
		d.tasks.every(func(ctx context.Context) time.Duration {
			d.workspace.Log.SetAgentStart(d.agentStart(ctx, cfg))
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

// countHeldJobs counts the fetches behind the hold.
func (d *daemon) countHeldJobs() int {
	if !d.hold.On() {
		return 0
	}
	queued, _ := d.workspace.Lock().Queued() // none, if that cannot be told
	return len(queued)
}

func (d *daemon) judgeReadings(now time.Time) judge.Readings {
	since := now.Add(-probes.History)
	r := judge.Readings{Host: d.seen, Fenced: d.policy.Fence().Stage == incident.Fenced, Kills: d.kills.Since(since)}
	if d.judge.FindingsDue(now) {
		d.memory.Sample(d.tasks.ctx)
		r.DiskHistory, r.EngineHistory = d.diskHistories(since), d.engineHistory(since)
	}
	hung := slices.ContainsFunc(r.Engines, func(e snapshot.Engine) bool { return e.Answer.State == probes.StateHung })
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
