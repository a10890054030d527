package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/config"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// followerWait bounds the wait for the sources to find their ends.
const followerWait = time.Second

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
	d.tasks.start(func(ctx context.Context) {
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
		d.judgeAll(false)
	}
}
