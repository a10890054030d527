package agent

import (
	"context"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// ReadStatus asks the daemon that runs with the given configuration.
func ReadStatus(ctx context.Context, cfg config.Config) (status.Status, error) {
	return status.Read(ctx, socketDir(cfg))
}

func socketDir(cfg config.Config) string {
	if cfg.StateDir == config.DefaultStateDir {
		return "/run/crater-sidecar" // in memory, so never on a full disk
	}
	return cfg.StateDir
}

func (d *daemon) serveFleet() error {
	if d.cfg.Listen == "" {
		return nil
	}
	return d.server.ServeFleet(d.cfg.Listen, removables)
}

// ask has the main loop make the status, for a goroutine that is not a task.
func (d *daemon) ask(ctx context.Context) (status.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, status.AnswerLimit)
	defer cancel()
	reply := make(chan status.Status, 1)
	select {
	case d.tasks.inbox <- func() { reply <- d.status(time.Now()) }:
	case <-ctx.Done():
	}
	select {
	case s := <-reply:
		return s, nil
	case <-ctx.Done():
		return status.Status{}, fmt.Errorf("the main loop does not answer: %w", ctx.Err())
	}
}

// status shares no memory with the loop.
func (d *daemon) status(now time.Time) status.Status {
	s := status.Status{
		Host: d.cfg.Host, Version: d.opts.Version, PID: os.Getpid(), At: now, StartedAt: d.started, DryRun: d.cfg.DryRun,
		WorkspaceProblem: errorText(d.workspaceErr), Memory: d.memory.Last(), Disks: []status.DiskStatus{}, Engines: []status.EngineStatus{},
		Workers: d.judge.Workers(), Sources: d.judge.Sources(), Incidents: d.tracker.Open(),
		Hold:      status.HoldStatus{Enabled: d.cfg.Hold.Enabled && d.hasWorkspace(), On: d.hold.On()},
		Receivers: d.store.alerts.Health(), Ledger: d.store.ledger.Health(), Archive: d.store.archive.Health(),
	}
	s.CraterPurge = d.policy.Of(incident.WorkspaceDisk).Purge()
	s.Jobs, s.Contain = d.jobStatuses(), status.ContainStatus{Enabled: d.cfg.Contain.Enabled && d.client != nil && d.hasWorkspace(), Jobs: d.policy.Paused()}
	fence := d.policy.Fence()
	s.Fence = status.FenceStatus{Enabled: d.cfg.Fence.Enabled && d.client != nil, AgentFound: d.seen.Agent.ID != "", Stage: fence.Stage, Since: fence.At, Reason: fence.Reason}
	if fence.Early() && fence.Stage.OutOfService() {
		s.Fence.Early, s.Fence.AgentStarted = d.policy.FencedFor(), fence.AgentStarted
	}
	s.Counts, s.LastPrune, s.LastTrial = d.counter.Snapshot(d.book.Total()), d.counter.lastPrune, d.counter.lastTrial
	for _, dir := range d.dirs {
		if dir != d.workspaceDir() || d.hasWorkspace() {
			s.Disks = append(s.Disks, d.diskStatus(now, dir))
		}
	}
	for _, e := range d.services {
		answer := e.Answer.Last()
		if write := e.Write.Last(); answer.OK() && (write.State == probes.StateFull || write.State == probes.StateBroken) {
			answer.State, answer.Error = write.State, write.Error
		}
		s.Engines = append(s.Engines, status.EngineStatus{Resource: e.resource, Address: e.address, State: answer.State, Error: answer.Error, Engine: answer.Value})
	}
	s.Hold.Waiting = d.countHeldJobs()
	return s
}

func (d *daemon) jobStatuses() []status.JobStatus {
	jobs := []status.JobStatus{}
	for _, j := range d.seen.Jobs {
		if !j.Running {
			continue
		}
		job := status.JobStatus{Sandbox: j.Sandbox, Worker: j.Worker.Name, Crate: j.Worker.Crate, Toolchain: j.Worker.Toolchain, Paused: j.Paused}
		places := map[incident.Place]*status.JobUse{incident.InTarget: &job.Target, incident.InLayer: &job.Layer, incident.InLog: &job.Log, incident.InSource: &job.Source}
		for _, use := range j.Uses {
			if j.Paused {
				use.Rate = plan.Space{}
			}
			*places[use.Place] = status.JobUse{Bytes: uint64(use.Size.Bytes), Inodes: uint64(use.Size.Inodes), BytesPerSecond: uint64(use.Rate.Bytes)}
		}
		jobs = append(jobs, job)
	}
	return jobs
}

func (d *daemon) diskStatus(now time.Time, dir *watchedDir) status.DiskStatus {
	last, percent := dir.last(), incident.Percent
	s := status.DiskStatus{Resource: dir.resource, Path: dir.path, State: last.State, Error: last.Error, Disk: last.Value, UsedPercent: percent(last.Value.Used())}
	f := d.seen.DiskOf(dir.resource)
	if s.Write, s.WriteError = f.Write.State, f.Write.Error; !f.Reading.OK() {
		return s
	}
	if f.Resource != dir.resource {
		s.SameAs = f.Resource
	}
	s.LowPercent, s.HighPercent, s.HoldPercent = percent(f.Levels.Low), percent(f.Levels.High), percent(f.Levels.Hold)
	if f.Workspace {
		s.PurgePercent = percent(plan.PurgeLevel(f.Reading.Value))
	}
	if f.Prunable() {
		s.ReserveBytes = prune.ReserveIn(f.Path).Size()
	}
	history := dir.probe.Since(now.Add(-probes.History))
	s.Stuck, s.Trend = d.policy.Of(f.Resource).Stuck(), status.Trend(history)
	if toFull := plan.Forecast(history); toFull != plan.Never {
		s.SecondsToFull = math.Ceil(toFull.Seconds())
	}
	return s
}
