package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	// followerWait bounds the wait for the sources to find their ends.
	followerWait = time.Second
	maxEarlier   = 64
)

// logs is the state of the followed sources.
type logs struct {
	sources   map[string]*source
	positions map[string]watcher.Position
	// pending holds updates in order until the probes can judge them. Their
	// positions wait with them, so that none is stored ahead of its jobs.
	pending []pendingUpdate
	seen    recentIDs
	lost    lostLines
}

type source struct {
	heard   bool
	problem string
	since   time.Time // when the problem began
	workers []watcher.Worker
	// earlier holds the latest jobs that are over, for findings judged late.
	earlier []watcher.Worker
	gaps    int
}

func (l *logs) restore(names []string, stored ledger.Stored) {
	l.sources, l.positions = map[string]*source{}, stored.Positions
	for _, name := range names {
		l.sources[name] = &source{}
	}
	for _, id := range stored.Findings {
		l.seen.add(id)
	}
}

func (d *daemon) follow(ctx context.Context) {
	opts := watcher.FollowOptions{
		Sources: d.cfg.Logs, Positions: d.logs.positions, DockerHost: d.cfg.dockerHost(),
		Workspace: d.cfg.Workspace.Path, Signatures: d.cfg.Signatures,
	}
	if len(opts.Sources) == 0 {
		return
	}
	d.tasks.Go(func() {
		err := watcher.Follow(ctx, opts, func(u watcher.Update) {
			d.post(func(ctx context.Context) { d.update(ctx, u) })
		})
		if err != nil && ctx.Err() == nil {
			d.log.Error("no log is followed, so only the probes protect this host", "error", err)
		}
	})
}

// awaitFollower delays readiness until each source has said where it starts,
// so that no line written after that is missed.
func (d *daemon) awaitFollower(ctx context.Context) {
	limit := time.After(followerWait)
	for slices.ContainsFunc(slices.Collect(maps.Values(d.logs.sources)), func(s *source) bool { return !s.heard }) {
		select {
		case work := <-d.inbox:
			work(ctx)
		case <-limit:
			return
		}
	}
}

func (d *daemon) update(ctx context.Context, u watcher.Update) {
	now, s := time.Now(), d.logs.sources[u.Source]
	if s == nil {
		return
	}
	switch s.heard = true; {
	case u.Problem != "" && s.problem == "":
		s.since = now
		d.log.Warn("a log cannot be read, so its failures are not seen", "source", u.Source, "problem", u.Problem)
	case u.Problem == "" && s.problem != "":
		d.log.Info("the log can be read again", "source", u.Source)
	}
	changed := u.Workers != nil || (u.Problem == "") != (s.problem == "")
	if s.problem = u.Problem; u.Workers != nil {
		for _, w := range s.workers {
			if slices.Contains(u.Finished, w.Crate) {
				s.earlier = append(s.earlier[max(len(s.earlier)-maxEarlier, 0):], w)
			}
		}
		s.workers = u.Workers
	}
	d.workspace.Log.Finished(u.Finished)
	if changed {
		d.workspace.Log.SetWorkers(d.workers())
	}
	if u.SandboxImage != "" && d.docker != nil {
		d.docker.SawInLog(u.SandboxImage)
	}
	for _, gap := range u.Gaps {
		s.gaps++
		d.linesLost(now, u.Source, gap)
	}
	d.queue(ctx, now, u)
}

// workers lists the current crates that readable logs show.
func (d *daemon) workers() []watcher.Worker {
	workers := []watcher.Worker{}
	for _, name := range d.cfg.Logs {
		if s := d.logs.sources[name]; s.problem == "" {
			workers = append(workers, s.workers...)
		}
	}
	return workers
}
