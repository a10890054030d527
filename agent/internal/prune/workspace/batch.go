package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
)

const (
	// lockBudget is how long entries may be moved on one reading of the pins.
	lockBudget = 30 * time.Millisecond
	// lockWait outlasts another process's hold. It is spent in turns of lockTurn,
	// between which whatever needs no lock goes.
	lockWait = 2 * time.Minute
	lockTurn = time.Second
	// lockTry is enough to get a lock that is free.
	lockTry = 20 * time.Millisecond
)

// errLockBusy reports that another process kept cargo's lock for the time given.
var errLockBusy = errors.New("another process holds it")

// remove takes a batch out of the workspace. Each entry is judged again and moved
// whole; the slow deleting comes after cargo's lock is gone.
func (r *run) remove(ctx context.Context, batch []*entry) error {
	for turns := 0; len(batch) > 0; {
		before := r.pass.Need()
		removals, rest, err := r.moveBatch(ctx, batch)
		freed := r.trash.empty(ctx, removals)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if freed > 0 && !r.pass.DryRun && r.root.FreesLate() {
			r.awaitGain(ctx, before.Less(freed*3/4, 0).Bytes, before.Inodes)
		}
		_, purging := errors.AsType[*purgeError](err)
		switch {
		case purging && r.yieldsToPurge(ctx):
			return err
		case err == nil, purging:
			turns, batch = 0, rest
			continue
		case !errors.Is(err, errLockBusy):
			return fmt.Errorf("take cargo's lock: %w", err)
		case turns >= int(lockWait/lockTurn):
			return fmt.Errorf("take cargo's lock: another process has held it for %s", lockWait)
		}
		turns++
		if r.evicting {
			if err := r.evictAhead(ctx, func(t traits) bool { return t.lockFree != nil }); err != nil || r.pass.Done() {
				return err
			}
		}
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

// moveBatch moves as much of the batch as lockBudget allows, and returns the rest.
// Entries that need no lock still go under it when it is free, since no job can
// then begin at all. It returns errLockBusy only for a batch that has none of them.
func (r *run) moveBatch(ctx context.Context, batch []*entry) (removals []*removal, rest []*entry, err error) {
	limit, locked := len(batch), true
	anyLockFree := slices.ContainsFunc(batch, (*entry).isLockFree)
	release, err := r.acquire(ctx, batch, anyLockFree)
	switch {
	case err == nil:
		defer release()
	case errors.Is(err, cargolock.ErrNoLockFile):
		limit = 1 // no cargo can run until something is freed
	case errors.Is(err, errLockBusy) && anyLockFree:
		locked = false
	default:
		return nil, batch, err
	}
	if err := r.findPurge(); err != nil {
		return nil, batch, err
	}
	pins := r.readPins(ctx) // after that slow search, which would leave time for an open
	if r.busy != nil {
		pins.unknown = r.busy.Error()
	}
	deadline := time.Now().Add(lockBudget)
	for i, e := range batch {
		if i >= limit || (i > len(rest) && time.Now().After(deadline)) {
			return removals, append(rest, batch[i:]...), nil
		}
		if !locked && !e.isLockFree() {
			rest = append(rest, e)
			continue
		}
		if m := r.removeOne(ctx, e, pins); m != nil {
			removals = append(removals, m)
		}
		if !e.removed {
			r.skipped++
		}
	}
	return removals, rest, nil
}

// acquire takes the lock, and lets it settle if the batch needs that. When it
// does not settle, cargo-home is left alone for the rest of the pass. A dry run
// takes no lock, and only waits for the cargos that may have been writing.
func (r *run) acquire(ctx context.Context, batch []*entry, onlyIfFree bool) (release func(), err error) {
	settle := r.busy == nil && slices.ContainsFunc(batch, (*entry).inCargoHome)
	if r.pass.DryRun {
		if settle && !r.awaitedCargos {
			r.awaitedCargos, r.busy = true, r.lock.AwaitWriters(ctx)
		}
		return func() {}, nil
	}
	patience, began := lockTurn, time.Now()
	if onlyIfFree {
		patience = lockTry
	}
	defer func() { r.pass.Waited += time.Since(began) }()
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	unlock, err := r.lock.Acquire(waiting)
	if errors.Is(err, cargolock.ErrNoLockFile) && r.pass.ReleaseReserves() {
		unlock, err = r.lock.Acquire(waiting)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errLockBusy
	}
	if err != nil || !settle {
		return unlock, err
	}
	unsettle, err := r.lock.Settle(ctx)
	switch {
	case errors.Is(err, cargolock.ErrBusy):
		r.busy = err
		return unlock, nil
	case err != nil:
		unlock()
		return nil, err
	}
	return func() {
		unsettle()
		unlock()
	}, nil
}
