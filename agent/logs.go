package agent

import (
	"context"
	"maps"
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
	// catchUpLimit is how long a stop reads on in a log that is behind.
	catchUpLimit = 8 * time.Second
	// crowdedLimit is how long one update waits for earlier records to be stored and sent.
	crowdedLimit = 2 * time.Second
)

// follower is how the reading of the logs stands.
type follower struct {
	// stop ends the reading, which outlasts the other tasks.
	stop context.CancelFunc
	// unread holds the sources that have lines left, or may have: true for one that is being read.
	unread map[string]bool
}

// follow starts to read the logs. It tells the supervisor that the daemon is
// ready once each source has said where it starts, so that no line written after
// that is missed.
func (d *daemon) follow(positions map[string]watcher.Position) {
	opts := watcher.FollowOptions{
		Sources: d.cfg.Logs, Positions: positions, DockerHost: config.Address(d.cfg.Docker.Host),
		Workspace: config.WorkspacePath(d.cfg), Signatures: d.cfg.Signatures,
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(d.tasks.ctx))
	d.follower = follower{stop: stop, unread: map[string]bool{}}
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
	d.tasks.group.Go(func() {
		err := watcher.Follow(ctx, opts, func(u watcher.Update) {
			if len(u.Findings) > 0 {
				d.store.awaitRoom(ctx, crowdedLimit)
			}
			taken := make(chan struct{})
			defer func() { <-taken }() // or the inbox would fill with findings that no bound counts
			d.tasks.post(func() {
				defer close(taken)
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

// readLastLines takes results until the logs have been read, or for catchUpLimit.
func (d *daemon) readLastLines() {
	limit, quiet := time.After(catchUpLimit), time.NewTimer(lastLines)
	defer quiet.Stop()
	behind := func() bool { return slices.Contains(slices.Collect(maps.Values(d.follower.unread)), true) }
	for {
		select {
		case result := <-d.tasks.inbox:
			if behind() {
				quiet.Reset(lastLines)
			}
			result()
		case <-quiet.C:
			if !behind() {
				return
			}
		case <-limit:
			return
		}
	}
}

// unrecorded reports that the logs may show failures that are not yet records.
func (d *daemon) unrecorded() bool {
	return len(d.follower.unread) > 0 || d.judge.FindingsDue(time.Now().Add(time.Hour))
}

// update hands the news from one source to the policy and the pruners.
func (d *daemon) update(u watcher.Update) {
	if delete(d.follower.unread, u.Source); u.Unread {
		d.follower.unread[u.Source] = u.Problem == ""
	}
	d.run(d.judge.Update(time.Now(), u))
	d.tracker.SetExperiment(d.judge.Experiment())
	d.store.archive.SetExperiment(d.judge.Experiment())
	for _, experiment := range u.Begun {
		d.book.AddJob(time.Now(), experiment)
	}
	for _, turn := range u.Purges {
		d.book.AddPurge(turn)
		d.run(d.policy.Of(incident.WorkspaceDisk).SawPurge(time.Now(), turn))
	}
	d.workspace.Log.Finished(u.Finished)
	d.workspace.Log.SetWorkers(d.judge.Workers())
	if u.SandboxImage != "" && d.docker != nil {
		d.docker.SawInLog(u.SandboxImage)
	}
	if u.SandboxImage != "" && d.trials != nil {
		d.trials.SawInLog(u.SandboxImage)
	}
	if d.judge.Overflowing() {
		d.judgeAll()
		d.commit(d.tracker.Step(time.Now(), d.sendAtOnce))
	}
}
