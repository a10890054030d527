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
	// lastLinesWait is how long a stop keeps reading, to report the failures of its last second.
	// The next start would find them, but a host that has an archive may never start again.
	lastLinesWait = 1500 * time.Millisecond
	// catchUpLimit is how long a stop reads on in a log that is behind.
	catchUpLimit = 8 * time.Second
	// crowdedLimit is how long one update waits for earlier records to be stored and sent.
	crowdedLimit = 2 * time.Second
)

// follower is the state of the task that reads the logs.
type follower struct {
	// stop ends the reading, which outlasts the other tasks.
	stop context.CancelFunc
	// unread has a key for each source that may have lines left. Its value is true while the
	// source is catching up, and false if it cannot be read.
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
	notStarted := slices.Clone(opts.Sources)
	ready := sync.OnceFunc(func() {
		if d.tasks.ctx.Err() == nil {
			d.opts.Supervisor.Ready()
		}
	})
	if len(notStarted) == 0 {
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
			// Wait for the loop, or the inbox would fill with findings that no limit counts.
			handled := make(chan struct{})
			defer func() { <-handled }()
			d.tasks.post(func() {
				defer close(handled)
				d.update(u)
				notStarted = slices.DeleteFunc(notStarted, func(source string) bool { return source == u.Source })
				if len(notStarted) == 0 {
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
	limit, quiet := time.After(catchUpLimit), time.NewTimer(lastLinesWait)
	defer quiet.Stop()
	behind := func() bool { return slices.Contains(slices.Collect(maps.Values(d.follower.unread)), true) }
	for {
		select {
		case result := <-d.tasks.inbox:
			if behind() {
				quiet.Reset(lastLinesWait)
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

// mayHaveUnrecordedFailures reports whether a log has unread lines, or a finding has no verdict yet.
func (d *daemon) mayHaveUnrecordedFailures() bool {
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
		d.judgeAllNow()
		d.commit(d.tracker.Step(time.Now(), d.sendAtOnce))
	}
}
