package workspace

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// deadSource is the source of an attempt that ended in an error. It is never
// ranked: each pins a target and whatever its lockfile lists, so it goes first.
type deadSource struct{}

func (deadSource) traits() traits {
	return traits{
		Kind: incident.DeadSource, minCost: 1, inSlot: true,
		// A worker that has come back has changed or replaced it, which every move is checked for.
		lockFree: func(*run, *entry, pins) keepReason { return "" },
		prepare:  removeDeadSources, removed: func(r *run, e *entry) { r.gone[e.slot()] = r.pass.DryRun },
	}
}

func (k deadSource) scan(r *run, _ scanned) []*entry {
	return r.list(k, func(_ *tree.Dir, e *entry, info tree.Info) bool { return e.name == rustwide.Source && info.Dir }, r.subfolders(rustwide.Builds)...)
}

func (deadSource) pinned(r *run, e *entry, _ pins) keepReason {
	dead, _ := r.isDead(e)
	return inAttempt.when(!dead)
}

func (deadSource) recheck(_ *run, e *entry, _ *tree.Dir, now tree.Info) keepReason {
	return changedSinceScan.when(e.changedBy(now))
}

func (deadSource) reason(r *run, e *entry) removalReason {
	proof, _ := r.attemptEnded(e)
	return "left by a failed attempt: " + proof
}

func (deadSource) cost(*run, *entry) float64     { return 0 }
func (deadSource) inPlace(*entry) (string, bool) { return "", false }

func removeDeadSources(ctx context.Context, r *run, sources []*entry) ([]*entry, error) {
	var certain, likely []*entry
	for _, e := range sources {
		if dead, workerElsewhere := r.isDead(e); dead && workerElsewhere {
			certain = append(certain, e)
		} else if dead {
			likely = append(likely, e)
		}
	}
	// A live job is seen at one look or the other.
	if err := r.removeAll(ctx, certain); err != nil || len(likely) == 0 || !pause.For(ctx, betweenLooks) {
		return nil, cmp.Or(err, ctx.Err())
	}
	return nil, r.removeAll(ctx, likely)
}

// isDead reports a source whose attempt is over and that no process uses. A
// worker that comes back to its slot opens the old source to remove it, and so
// is seen using it. Unless the worker is seen at work elsewhere, the proof
// rests on times alone, which mislead once the clock has been set back.
func (r *run) isDead(e *entry) (dead, workerElsewhere bool) {
	proof, movedOn := r.attemptEnded(e)
	if proof == "" {
		return false, false
	}
	slot := e.slot()
	used := r.inUse([]rustwide.Slot{slot, slot.Other()})
	workerElsewhere = movedOn && used[slot.Other()]
	now, ok := r.statSource(slot) // after the look at every process, which is slow
	return ok && now.Inode == e.inode && !e.changedBy(now) && !used[slot] && (r.isOld(e) || workerElsewhere), workerElsewhere
}

// attemptEnded says what shows that the attempt which made a source is
// over, or nothing. Age alone shows nothing: a job can last for hours. The
// proof uses the time of change, which a crate cannot set back.
func (r *run) attemptEnded(e *entry) (proof removalReason, movedOn bool) {
	other, changed := e.slot().Other(), time.Unix(0, e.changed)
	next, ok := r.statSource(other)
	switch {
	case other != "" && ok && next.Changed.After(changed) && next.Modified.After(e.lastUsed()):
		return "its worker has since begun an attempt on the other toolchain", true
	// On a full disk the worker's next attempt cannot even make its source.
	case r.isOld(e) && r.Log.finishedSince(crateIn(r.source(e.slot())), changed):
		return "its crate is finished", false
	case r.isOld(e) && r.Log.agentStart().After(changed):
		return "the agent has restarted since", false
	case r.isOld(e) && bootTime().After(changed):
		return "the host has restarted since", false
	}
	return "", false
}

// isOld waives the age on a disk that fails jobs. There each failure leaves a
// new source, and none would ever grow old.
func (r *run) isOld(source *entry) bool { return r.urgent || r.pastMinAge(source.lastUsed()) }

// bootTime is zero where it cannot be read.
func bootTime() time.Time {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if stat, err := fs.Stat(); err == nil {
			return time.Unix(int64(stat.BootTime), 0)
		}
	}
	return time.Time{}
}
