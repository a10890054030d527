package workspace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const changedSinceScan keepReason = "it changed while the prune was planned"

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
	if t.lockFree != nil {
		// While it is open, its inode's number cannot go to a folder that replaces it.
		if open, err := dir.Sub(e.name); err == nil {
			defer open.Close()
		}
	}
	now, err := dir.Stat(e.name)
	if absent(err) {
		return nil
	}
	why := changedSinceScan
	if err == nil && now.Inode == e.inode {
		why = e.kind.recheck(r, e, dir, now)
	}
	if why == "" && e.poisoned {
		why = e.kind.pinned(r, e, pins) // before a long search under cargo's lock
	}
	if why == "" && e.poisoned {
		m.action.Why = string(t.damage(ctx, r, e, true))
		why = changedSinceScan.when(m.action.Why == "")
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
		r.beforeMove(e)
		r.moveOut(ctx, dir, e, m)
	}
	if t.lockFree != nil && m.in != nil && r.putBackIfWanted(dir, e, m, now, pins) {
		return nil
	}
	if absent(m.err) {
		return nil
	}
	e.removed = m.err == nil
	if t.lockFree != nil && (r.pass.DryRun || !e.removed) {
		r.recorded[e.path()] = true
	}
	if e.removed && t.removed != nil {
		t.removed(r, e)
	}
	return m
}

// putBackIfWanted checks an entry again once it is in the trash, for a job that
// began just before the move. A sandbox that has it mounted notices neither move.
func (r *run) putBackIfWanted(dir *tree.Dir, e *entry, m *removal, checked tree.Info, pins pins) bool {
	t := e.kind.traits()
	why := cmp.Or(changedSinceScan.when(!m.holds(checked)), t.lockFree(r, e, pins))
	if why == "" {
		if t.inSlot {
			m.markIdle()
		}
		return false
	}
	if err := m.in.Rename(m.name, dir, e.name); err != nil {
		why += ", and it waits in the trash, since its place has been taken"
	}
	r.pass.Keep(t.Kind, e.path(), string(why), e.size.Bytes)
	return true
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
	freed.Add(rest)
	return freed, err
}
