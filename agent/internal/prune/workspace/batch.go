package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

const (
	// lockBudget is how long entries may be moved each time cargo's lock is taken.
	lockBudget = 30 * time.Millisecond
	// lockWait outlasts another process's hold.
	lockWait = 2 * time.Minute
)

const changedSinceScan keepReason = "it changed while the prune was planned"

// remove takes a batch out of the workspace. Each entry is judged again under
// cargo's lock and moved whole; the slow deleting comes after the lock is gone.
func (r *run) remove(ctx context.Context, batch []*entry) error {
	for len(batch) > 0 {
		before := r.pass.Need()
		removals, rest, err := r.underLock(ctx, batch)
		freed := r.trash.empty(ctx, removals)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if !r.pass.DryRun && r.root.FreesLate() {
			r.awaitGain(ctx, before.Less(freed*3/4, 0).Bytes, before.Inodes)
		}
		batch = rest
	}
	return nil
}

// awaitGain waits a moment for the filesystem to show what was freed, so that
// the next batch does not free it again.
func (r *run) awaitGain(ctx context.Context, bytes, inodes uint64) {
	for range 25 {
		if need := r.pass.Need(); ctx.Err() != nil || (need.Bytes <= bytes && need.Inodes < max(inodes, 1)) {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// underLock moves as much of the batch as lockBudget allows.
func (r *run) underLock(ctx context.Context, batch []*entry) (removals []*removal, rest []*entry, err error) {
	limit := len(batch)
	if !r.pass.DryRun {
		release, err := r.acquire(ctx, batch)
		switch {
		case errors.Is(err, cargolock.ErrNoLockFile):
			limit = 1 // no cargo can run until something is freed
		case err != nil:
			return nil, nil, fmt.Errorf("take cargo's lock: %w", err)
		default:
			defer release()
		}
	}
	pins := r.readPins()
	if r.busy != nil {
		pins.unknown = r.busy.Error()
	}
	deadline := time.Now().Add(lockBudget)
	for i, e := range batch {
		if i >= limit || (i > 0 && time.Now().After(deadline)) {
			return removals, batch[i:], nil
		}
		if m := r.removeOne(ctx, e, pins); m != nil {
			removals = append(removals, m)
		}
		if !e.removed {
			r.skipped++
		}
	}
	return removals, nil, nil
}

// acquire takes the lock, and lets it settle if the batch needs that. When it
// does not settle, cargo-home is left alone for the rest of the pass.
func (r *run) acquire(ctx context.Context, batch []*entry) (release func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	unlock, err := r.lock.Acquire(waiting)
	if errors.Is(err, cargolock.ErrNoLockFile) && r.pass.ReleaseReserves() {
		unlock, err = r.lock.Acquire(waiting)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another process has held it for %s", lockWait)
	}
	if err != nil {
		return nil, err
	}
	unsettle := func() {}
	if r.busy == nil && slices.ContainsFunc(batch, (*entry).inCargoHome) {
		if settled, err := r.lock.Settle(ctx); err == nil {
			unsettle = settled
		} else if errors.Is(err, cargolock.ErrBusy) {
			r.busy = err
		} else {
			unlock()
			return nil, err
		}
	}
	return func() {
		unsettle()
		unlock()
	}, nil
}

// removeOne judges e for the last time and moves it out. It returns nil if e
// stays, or is gone already, most likely by crater's own purge.
func (r *run) removeOne(ctx context.Context, e *entry, pins pins) *removal {
	dir, err := r.root.Sub(e.dir)
	if err != nil {
		return nil
	}
	defer dir.Close()
	t := e.kind.traits()
	m := &removal{
		action: incident.Action{Kind: t.Kind, What: e.path(), Why: string(e.kind.reason(r, e)), LastUsed: e.lastUsed().Round(time.Second)},
		last:   len(e.derived) > 0,
	}
	now, err := dir.Stat(e.name)
	if absent(err) {
		return nil
	}
	why := changedSinceScan
	if err == nil && now.Inode == e.inode {
		why = e.kind.recheck(r, e, dir, now)
	}
	if why == "" {
		why = e.kind.pinned(r, e, pins)
	}
	if why != "" {
		r.keep(e, why)
		return nil
	}

	if r.pass.DryRun {
		m.freed = e.size
	} else {
		r.moveOut(ctx, dir, e, m)
	}
	if absent(m.err) {
		return nil
	}
	e.removed = m.err == nil
	if e.removed && t.removed != nil {
		t.removed(r, e)
	}
	return m
}

// moveOut makes e vanish at once, so that no job ever sees a part of it. The
// outcome is in m.
func (r *run) moveOut(ctx context.Context, dir *tree.Dir, e *entry, m *removal) {
	m.trashed, m.err = r.trash.put(dir, e)
	if noRoom(m.err) && r.pass.ReleaseReserves() {
		m.trashed, m.err = r.trash.put(dir, e)
	}
	if noRoom(m.err) {
		m.freed, m.err = deleteInPlace(ctx, dir, e, m.err)
	}
}

func noRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// deleteInPlace is for a disk too full to rename on, and returns cause if e's
// kind forbids it. The marker goes first, so that cargo makes afresh whatever
// a crash leaves.
func deleteInPlace(ctx context.Context, dir *tree.Dir, e *entry, cause error) (freed tree.Size, err error) {
	marker, allowed := e.kind.inPlace(e)
	if !allowed {
		return freed, cause
	}
	if marker != "" {
		inside, err := dir.Sub(e.name)
		if err != nil {
			return freed, err
		}
		defer inside.Close()
		if freed, err = inside.Remove(ctx, marker); err != nil {
			return freed, err
		}
	}
	rest, err := dir.Remove(ctx, e.name)
	return tree.Size{Bytes: freed.Bytes + rest.Bytes, Inodes: freed.Inodes + rest.Inodes}, err
}
