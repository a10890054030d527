package workspace

// This file sizes entries. Most are measured when their turn comes, and targets in advance.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// glance is how long a slot's entry is measured before a prune acts on it. That
	// covers about glanceFiles.
	glance      = 50 * time.Millisecond
	glanceFiles = 20_000
)

// measure sets what removing e frees once its derived entries are gone. It
// rules out an entry that cannot be removed whole.
func (r *run) measure(ctx context.Context, e *entry) bool {
	if e.measured {
		return true
	}
	size, err := r.sizeOf(ctx, e)
	if errors.Is(err, tree.ErrMount) {
		r.ruleOut(e, "a filesystem is mounted inside it")
		return false
	}
	e.size, e.measured = size, true
	return true
}

// sizeOf never walks all of a large target, except in a dry run, whose sizes are
// its result. A real removal counts as it deletes.
func (r *run) sizeOf(ctx context.Context, e *entry) (size tree.Size, err error) {
	if !e.kind.traits().inSlot || r.pass.DryRun {
		return r.walk(ctx, e)
	}
	known := r.targets.sizeOf(e)
	if known.Inodes < glanceFiles {
		ctx, cancel := context.WithTimeout(ctx, glance)
		defer cancel()
		if size, err = r.walk(ctx, e); !errors.Is(err, context.DeadlineExceeded) {
			return size, err
		}
	}
	e.sizeUncertain = true
	if known.Bytes > size.Bytes {
		size = known
	}
	return size, r.checkNoMount(e)
}

func (r *run) walk(ctx context.Context, e *entry) (tree.Size, error) {
	var tally tree.Tally
	add := func(e *entry) (tree.Size, error) {
		dir, err := r.root.Sub(e.dir)
		if err != nil {
			return tree.Size{}, err
		}
		defer dir.Close()
		return tally.Add(ctx, dir, e.name)
	}
	if e.kind.traits().linked {
		for _, d := range e.derived {
			_, _ = add(d) // one that cannot be read only makes e look smaller
		}
	}
	return add(e)
}

// checkNoMount finds what a whole walk would have: it returns tree.ErrMount for an
// entry with a mount inside it, or if that cannot be told.
func (r *run) checkNoMount(e *entry) error {
	top, err := filepath.EvalSymlinks(r.path)
	if err != nil {
		return tree.ErrMount
	}
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(top, e.path()))); err != nil || len(mounts) > 0 {
		return tree.ErrMount
	}
	return nil
}

const (
	// targetsEvery is the wait while no target needs measuring.
	targetsEvery = 5 * time.Second
	// After each walk comes a rest this many times as long, or for a target that
	// was not known yet, just as long.
	targetsRest = 49
	// leastMove is the share of the disk by which its use must have moved for a
	// target to be measured again.
	leastMove = 0.0005
	// A target that no job has touched is measured only on a disk this full.
	nearPrune = 0.6
)

// targetSizes knows each target's size in advance, since a walk of one takes
// seconds that a prune does not have.
type targetSizes struct {
	mu     sync.Mutex
	bySlot map[rustwide.Slot]knownTarget
	// began and moved are when MeasureTarget first ran, and how far the disk's use has
	// moved since then, up or down. Only its goroutine uses them.
	began       time.Time
	used, moved float64
}

type knownTarget struct {
	size  tree.Size
	at    time.Time
	inode uint64
	moved float64
	// inAttempt reports that a job was using it during the walk.
	inAttempt bool
}

// sizeOf is zero for an entry that is no known target.
func (t *targetSizes) sizeOf(e *entry) tree.Size {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.bySlot[e.slot()]; e.name == rustwide.Target && known.inode == e.inode {
		return known.size
	}
	return tree.Size{}
}

// forget is for a target that has been removed. The next may get the same inode.
func (t *targetSizes) forget(slot rustwide.Slot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.bySlot, slot)
}

// Targets returns the sizes that are known without a walk. A target that has
// not been measured yet is left out.
func (w *Workspace) Targets() map[rustwide.Slot]incident.Usage {
	w.targets.mu.Lock()
	known := maps.Clone(w.targets.bySlot)
	w.targets.mu.Unlock()
	sizes := map[rustwide.Slot]incident.Usage{}
	for slot, k := range known {
		if now, err := tree.Stat(w.target(slot)); err == nil && now.Inode == k.inode {
			sizes[slot] = incident.Usage{Bytes: k.size.Bytes, Inodes: k.size.Inodes, MeasuredAt: k.at}
		}
	}
	return sizes
}

func (w *Workspace) target(slot rustwide.Slot) string {
	return filepath.Join(w.path, slot.Dir(), rustwide.Target)
}

// MeasureTarget walks the target whose size is most out of date, and returns how
// long to wait before the next call. On a host where nothing is built it walks
// nothing. One goroutine calls it.
func (w *Workspace) MeasureTarget(ctx context.Context) (wait time.Duration) {
	t := &w.targets
	disk, err := probes.ReadDisk(w.path)
	if err != nil {
		return targetsEvery
	}
	if t.began.IsZero() {
		t.began, t.used = time.Now(), disk.Used()
	}
	t.moved += math.Abs(disk.Used() - t.used)
	t.used = disk.Used()

	slot, known := w.stalestTarget()
	if slot == "" {
		return targetsEvery
	}
	root, err := tree.Open(w.path)
	if err != nil {
		return targetsEvery
	}
	defer root.Close()
	began := time.Now()
	_, inAttempt := w.statSource(slot)
	var size tree.Size
	if dir, err := root.Sub(slot.Dir()); err == nil {
		size, _ = dir.Measure(ctx, rustwide.Target) // what could be read is a lower bound
		dir.Close()
	}
	if ctx.Err() != nil {
		return targetsEvery
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySlot == nil || len(t.bySlot) >= maxSlots {
		t.bySlot = map[rustwide.Slot]knownTarget{}
	}
	t.bySlot[slot] = knownTarget{size, began, known.inode, t.moved, inAttempt}
	if known.at.IsZero() {
		return time.Since(began)
	}
	return max(targetsRest*time.Since(began), time.Second)
}

// stalestTarget picks among the targets that may have changed, if there is any. One that was never
// measured has a zero time.
func (w *Workspace) stalestTarget() (picked rustwide.Slot, stalest knownTarget) {
	t := &w.targets
	slots, _ := w.slots() // those that were listed will do
	for _, slot := range slots[:min(len(slots), maxSlots-1)] {
		now, err := tree.Stat(w.target(slot))
		if err != nil || !now.Dir {
			continue
		}
		t.mu.Lock()
		known := t.bySlot[slot]
		t.mu.Unlock()
		if known.inode != now.Inode {
			known = knownTarget{inode: now.Inode}
		}
		// The slot's own time moves as each attempt starts and ends.
		folder, _ := tree.Stat(filepath.Dir(w.target(slot)))
		_, inAttempt := w.statSource(slot)
		built := (inAttempt || known.inAttempt || folder.Changed.After(cmp.Or(known.at, t.began))) && t.moved-known.moved >= leastMove
		if (built || (known.at.IsZero() && t.used >= nearPrune)) && (picked == "" || known.at.Before(stalest.at)) {
			picked, stalest = slot, known
		}
	}
	return picked, stalest
}
