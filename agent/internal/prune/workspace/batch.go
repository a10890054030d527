package workspace

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

const (
	// lockBudget is how long one tenure of cargo's lock may spend moving entries.
	lockBudget = 30 * time.Millisecond
	// lockWait outlasts another process's hold.
	lockWait = 2 * time.Minute
)

// remove takes a batch out of the workspace. Each entry is judged again under
// cargo's lock and moved whole; the slow deleting comes after the lock is gone.
func (s *sweep) remove(ctx context.Context, batch []*entry) error {
	for len(batch) > 0 {
		before := s.pass.Need()
		actions, rest, err := s.underLock(ctx, batch)
		var expected uint64
		for _, action := range actions {
			s.pass.RecordAction(action)
			expected += action.Bytes
		}
		if err = errors.Join(err, s.trash.empty(ctx)); err != nil {
			return err
		}
		if !s.pass.DryRun && s.root.FreesLate() {
			s.awaitGain(ctx, before.Less(expected*3/4, 0).Bytes, before.Inodes)
		}
		batch = rest
	}
	return nil
}

// awaitGain waits a moment for the filesystem to show what was freed, so that
// the next batch does not free it again.
func (s *sweep) awaitGain(ctx context.Context, bytes, inodes uint64) {
	for range 25 {
		if need := s.pass.Need(); ctx.Err() != nil || (need.Bytes <= bytes && need.Inodes < max(inodes, 1)) {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// underLock moves as much of the batch as one tenure allows.
func (s *sweep) underLock(ctx context.Context, batch []*entry) (actions []incident.Action, rest []*entry, err error) {
	limit := len(batch)
	if !s.pass.DryRun {
		release, err := s.acquire(ctx, batch)
		switch {
		case errors.Is(err, cargolock.ErrNoLockFile):
			limit = 1 // no cargo can run until something is freed
		case err != nil:
			return nil, nil, fmt.Errorf("take cargo's lock: %w", err)
		default:
			defer release()
		}
	}
	pins := s.readPins()
	if s.busy != nil {
		pins.unknown = s.busy.Error()
	}
	deadline := time.Now().Add(lockBudget)
	for i, e := range batch {
		if i >= limit || (i > 0 && time.Now().After(deadline)) {
			return actions, batch[i:], nil
		}
		if action, ok := s.removeOne(ctx, e, pins); ok {
			actions = append(actions, action)
		}
		if !e.removed {
			s.skipped++
		}
	}
	return actions, nil, nil
}

// acquire takes the lock, and lets it settle if the batch needs that. When it
// does not settle, cargo-home is left alone for the rest of the pass.
func (s *sweep) acquire(ctx context.Context, batch []*entry) (release func(), err error) {
	settle := false
	for _, e := range batch {
		settle = settle || (e.inCargoHome() && s.busy == nil)
	}
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	unlock, err := s.lock.Acquire(waiting)
	if errors.Is(err, cargolock.ErrNoLockFile) && s.pass.ReleaseReserves() {
		unlock, err = s.lock.Acquire(waiting)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another process has held it for %s", lockWait)
	}
	if err != nil {
		return nil, err
	}
	unsettle := func() {}
	if settle {
		if settled, err := s.lock.Settle(ctx); err == nil {
			unsettle = settled
		} else if errors.Is(err, cargolock.ErrBusy) {
			s.busy = err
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

// removeOne returns the action to record, if there is one.
func (s *sweep) removeOne(ctx context.Context, e *entry, pins pins) (incident.Action, bool) {
	dir, err := s.root.Sub(e.dir)
	if err != nil {
		return incident.Action{}, false // crater's own purge, most likely
	}
	defer dir.Close()
	why := s.reason(e)
	if why == "" {
		return incident.Action{}, false
	}
	keep := s.changedSinceScan(dir, e)
	if keep == "" {
		keep = s.pinned(e, pins)
	}
	if keep != "" {
		s.pass.Keep(e.kind, e.path(), keep, e.size.Bytes)
		return incident.Action{}, false
	}

	action := incident.Action{
		Kind: e.kind, What: e.path(), Why: why, LastUsed: e.lastUsed().Round(time.Second),
		Bytes: e.size.Bytes, Inodes: e.size.Inodes,
	}
	if !s.pass.DryRun {
		err = s.moveOut(ctx, dir, e)
	}
	if absent(err) {
		return incident.Action{}, false
	}
	if err != nil {
		action.Error, action.Bytes, action.Inodes = err.Error(), 0, 0
		return action, true
	}
	e.removed = true
	if e.kind == incident.DeadSource && s.pass.DryRun {
		s.gone[path.Base(e.dir)] = true
	}
	return action, true
}

// reason says why e goes, or nothing if it no longer should.
func (s *sweep) reason(e *entry) string {
	switch {
	case e.kind == incident.DeadSource:
		if proof := s.stillDead(e); proof != "" {
			return "left by a failed attempt: " + proof
		}
		return ""
	case e.kind == incident.CrateFile && e.damaged:
		return "truncated: it would fail every job that needs it"
	case e.damaged:
		return "half-written"
	case e.kind == incident.Target:
		return "its worker is not using it"
	case e.kind == incident.CrateCache:
		return "its crate is finished"
	}
	return "no live job needs it"
}

// changedSinceScan says how e differs from what was judged, or nothing.
func (s *sweep) changedSinceScan(dir *tree.Dir, e *entry) string {
	const changed = "it changed while the prune was planned"
	info, err := dir.Stat(e.name)
	switch {
	case absent(err):
		return "" // moving it will say so
	case err != nil || info.Inode != e.inode:
		return changed
	case e.kind == incident.GitDB:
		return s.checkoutsLeft(e)
	case e.kind == incident.CrateFile && e.damaged:
		if info.Changed.UnixNano() != e.changed || s.unpacked(e) {
			return changed
		}
	case e.kind == incident.CrateFile:
		if s.unpacked(e) && (len(e.derived) == 0 || !e.derived[0].removed) {
			return "its unpacked source stays"
		}
	case e.kind == incident.CrateCache:
		if info.Changed.UnixNano() != e.changed {
			return changed
		}
	case e.damaged && !halfWritten(dir, e.name):
		return changed
	}
	return ""
}

// checkoutsLeft keeps a db for as long as it has any checkout, since a job
// that needs the one needs the other.
func (s *sweep) checkoutsLeft(db *entry) string {
	const stays = "a checkout of it stays"
	dir, err := s.root.Sub(path.Join(gitCheckouts, db.name))
	if errors.Is(err, unix.ENOENT) {
		return ""
	}
	if err != nil {
		return stays
	}
	defer dir.Close()
	names, err := dir.Names()
	left := len(names)
	for _, checkout := range db.derived {
		if checkout.removed && s.pass.DryRun {
			left--
		}
	}
	if err != nil || left > 0 {
		return stays
	}
	return ""
}

// moveOut makes e vanish at once, so that no job ever sees a part of it.
func (s *sweep) moveOut(ctx context.Context, dir *tree.Dir, e *entry) error {
	err := s.trash.put(dir, e.name)
	if noRoom(err) && s.pass.ReleaseReserves() {
		err = s.trash.put(dir, e.name)
	}
	if noRoom(err) {
		err = deleteInPlace(ctx, dir, e, err)
	}
	if err == nil && e.kind == incident.GitDB {
		if checkouts, err := s.root.Sub(gitCheckouts); err == nil {
			checkouts.RemoveEmpty(e.name)
			checkouts.Close()
		}
	}
	return err
}

func noRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// deleteInPlace is for a disk too full to rename on. It first removes the file
// by which cargo tells a finished entry, so that whatever a crash leaves is
// made afresh. Folders with no such file are never deleted in place.
func deleteInPlace(ctx context.Context, dir *tree.Dir, e *entry, cause error) error {
	marker := okFile
	switch e.kind {
	case incident.GitCheckout, incident.RegistrySource:
	case incident.GitDB:
		marker = "HEAD"
	default:
		if path.Ext(e.name) != ".crate" {
			return cause
		}
		return dir.Remove(ctx, e.name)
	}
	inside, err := dir.Sub(e.name)
	if err != nil {
		return err
	}
	defer inside.Close()
	if err := inside.Remove(ctx, marker); err != nil {
		return err
	}
	return dir.Remove(ctx, e.name)
}
