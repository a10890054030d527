package docker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// grace covers the moments in which a live job's container does not run:
// between create and start, and between its exit, inspect and rm.
const grace = 5 * time.Second

// RemoveLeaked removes every sandbox that no job can still want, whatever the disks show, but
// those in spare. agentEnded is when the agent was first missed, or zero. It reports undecided
// if a sandbox of an earlier agent's has to be looked at again in a moment.
func (p *Pruner) RemoveLeaked(ctx context.Context, pass *prune.Pass, agentEnded time.Time, spare []string) (undecided bool, err error) {
	r := &run{Pruner: p, pass: pass, opts: p.options(), gone: map[string]bool{}, agentEnded: agentEnded, onlyLeaked: true}
	for _, id := range spare {
		r.gone[id] = true
	}
	pass.All = true
	err = r.sandboxes(ctx)
	return r.undecided, cmp.Or(err, r.missed, pass.Err())
}

// sandboxes removes the leaked ones, oldest first. Each has a folder under the
// engine's root and a writable layer, so either filesystem gains.
func (r *run) sandboxes(ctx context.Context) error {
	seen, err := r.containers(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(seen.sandboxes, func(a, b engine.Sandbox) int { return a.Created.Compare(b.Created) })
	for _, box := range seen.sandboxes {
		if r.pass.Done() {
			return nil
		}
		if r.gone[box.ID] {
			continue
		}
		what := engine.ShortID(box.ID) + " (" + string(box.Slot) + ")"
		why, leaked := r.judgeSandbox(box, seen.agent)
		if leaked || !box.Inspected {
			// Earlier removals took time, in which it may have been started.
			switch box.Details, err = r.inspect(ctx, box.ID); {
			case engine.IsNotFound(err):
				continue
			case err != nil:
				r.pass.Keep(incident.Sandbox, what, "the engine did not describe it", 0)
				if r.missed = err; r.lastRound && errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				continue
			}
			if _, ok := engine.WorkspaceAt(r.opts.Workspace).Sandbox(box.Details); !ok {
				continue
			}
			why, leaked = r.judgeSandbox(box, seen.agent)
		}
		if !leaked {
			r.pass.Keep(incident.Sandbox, what, why, 0)
			continue
		}
		action := incident.Action{Kind: incident.Sandbox, What: what, Why: why, LastUsed: latest(box.Created, box.Started, box.Finished)}
		if r.pass.DryRun {
			layer := r.writableLayer(ctx, r.layout, box.Details)
			action.Bytes, action.Inodes = layer.Bytes+r.layout.logSize(box.LogPath), layer.Inodes
		}
		// Without force, the engine refuses a stopped one that has started since.
		if err := r.remove(ctx, box.ID, action, func() error { return r.client.RemoveContainer(ctx, box.ID, box.Running) }); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// judgeSandbox says whether no job can still want the sandbox, and why.
func (r *run) judgeSandbox(box engine.Sandbox, agent *engine.Details) (why string, leaked bool) {
	now := r.now()
	if box.Running && !box.RustwideCommand { // a person may have copied a job's mounts
		return "it runs a command that is not rustwide's", false
	}
	orphaned := r.isOrphaned(box, agent)
	// An agent that has ended will not come back to inspect or remove it.
	inGrace := !orphaned && now.Sub(latest(box.Created, box.Finished)) < grace
	if inGrace || r.clock.stepped(grace) || !box.Running && r.clock.stepped(r.opts.MinAge) { // it has no process to date it by
		r.undecided = r.undecided || orphaned && box.Running
		return "a live job may be using it", false
	}
	if orphaned {
		return "left by an earlier run of the agent", true
	}
	// The engine makes a missing source when it starts a container.
	if why := sourceEnded(r.opts.Workspace, box.Source, latest(box.Created, box.Started)); why != "" && !mountsSource(box) {
		return why, true
	}
	if !box.Running && now.Sub(latest(box.Created, box.Finished)) > r.opts.MinAge {
		return "stopped, and never removed by its job", true
	}
	return "a live job may be using it", false
}

// isOrphaned reports a sandbox that was made before the running agent started, or before the last one ended.
func (r *run) isOrphaned(box engine.Sandbox, agent *engine.Details) bool {
	if agent != nil && agent.Running {
		return box.Created.Before(agent.Started) && !startedAfter(box.Details, *agent) && !engine.WorkspaceAt(r.opts.Workspace).ServesAnother(agent.Listed)
	}
	// An agent's docker clients end with it. One that is left belongs to a crater that runs outside Docker.
	return box.Created.Before(r.agentEnded) && !process.Container{ID: box.ID}.HasReader()
}

// sourceEnded says how a source folder shows that the attempt which began by
// the given time is over, or returns nothing. rustwide makes the folder before
// an attempt's first sandbox and removes it after the last.
func sourceEnded(workspace, source string, by time.Time) string {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, source, 0, unix.STATX_BTIME, &stat)
	if errors.Is(err, unix.ENOENT) {
		// A workspace that is hidden from us, or not mounted, proves nothing.
		if _, err := os.Stat(filepath.Join(workspace, rustwide.Builds)); err == nil {
			return "its job's source folder is gone"
		}
	}
	if err == nil && stat.Mask&unix.STATX_BTIME != 0 && time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).After(by) {
		return "its worker has begun another attempt"
	}
	return ""
}

func label(b engine.Sandbox) string {
	return "sandbox " + engine.ShortID(b.ID) + " of " + string(b.Slot)
}
