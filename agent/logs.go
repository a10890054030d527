package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// followerWait bounds the wait for the sources to find their ends.
	followerWait = time.Second
	// lastLines lets the failures of the last second before a stop be reported. A stored position
	// would resume them, but a host that has an archive may never start again.
	lastLines = 1500 * time.Millisecond
)

// follow starts to read the logs. It tells the supervisor that the daemon is
// ready once each source has said where it starts, so that no line written after
// that is missed.
func (d *daemon) follow(positions map[string]watcher.Position) {
	opts := watcher.FollowOptions{
		Sources: d.cfg.Logs, Positions: positions, DockerHost: config.Address(d.cfg.Docker.Host),
		Workspace: config.WorkspacePath(d.cfg), Signatures: d.cfg.Signatures,
	}
	silent := slices.Clone(opts.Sources)
	ready := sync.OnceFunc(func() {
		if d.tasks.ctx.Err() == nil {
			d.opts.Supervisor.Ready()
		}
	})
	if len(silent) == 0 {
		d.tasks.post(ready)
		return
	}
	d.tasks.start(func(ctx context.Context) {
		if pause.For(ctx, followerWait) {
			d.tasks.post(ready)
		}
	})
	d.tasks.start(func(stopping context.Context) {
		ctx, cancel := context.WithCancel(context.WithoutCancel(stopping))
		defer cancel()
		context.AfterFunc(stopping, func() {
			if d.tasks.process.Err() != nil && d.store.archive.Health().URL != "" {
				time.Sleep(lastLines)
			}
			cancel()
		})
		err := watcher.Follow(ctx, opts, func(u watcher.Update) {
			d.tasks.post(func() {
				d.update(u)
				silent = slices.DeleteFunc(silent, func(source string) bool { return source == u.Source })
				if len(silent) == 0 {
					ready()
				}
			})
		})
		if err != nil && ctx.Err() == nil {
			d.log.Error("no log is followed, so only the probes protect this host", "error", err)
		}
	})
}

// update hands the news from one source to the policy and the pruners.
func (d *daemon) update(u watcher.Update) {
	d.run(d.judge.Update(time.Now(), u))
	d.tracker.SetExperiment(d.judge.Experiment())
	d.store.archive.SetExperiment(d.judge.Experiment())
	for _, turn := range u.Purges {
		d.counter.AddPurge(turn)
		d.run(d.guards.Of(incident.WorkspaceDisk).SawPurge(time.Now(), turn))
	}
	d.workspace.Log.Finished(u.Finished)
	d.workspace.Log.SetWorkers(d.judge.Workers())
	if u.SandboxImage != "" && d.docker != nil {
		d.docker.SawInLog(u.SandboxImage)
	}
	if d.judge.Overflowing() {
		d.judgeAll()
		d.commit(d.tracker.Step(time.Now(), d.sendAtOnce))
	}
}
