package workspace

// This file pins what no lockfile lists, such as the dependencies of a cargo that a test runs.
// The kernel does not say who opened a file, so an entry stays until every crate that was
// running at its last open is finished.

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	opened    keepReason = "a job opened it, and a crate that ran then is not finished"
	unwatched keepReason = "no daemon has watched it since the running crates began, so one may use it"
)

// watchShare is how much longer than it takes Observe waits to list cargo-home again.
const watchShare = 300

// Use is what the unfinished crates may have used of cargo-home. Its JSON is for
// another process of the same program.
type Use struct {
	Opened map[pathKey]bool `json:"opened"`
	// Watched holds what cannot have been opened unseen. It matters only with RanCode,
	// which reports that some crate has run code of its own.
	Watched map[pathKey]bool `json:"watched"`
	RanCode bool             `json:"ran_code"`
}

// Watch has opens recorded until ctx ends. Observe must be called meanwhile.
func (w *Workspace) Watch(ctx context.Context) error {
	err := w.opens.start()
	context.AfterFunc(ctx, w.opens.stop)
	return err
}

// Use returns what this process has seen up to now.
func (w *Workspace) Use() Use {
	times := w.lookAtCrates()
	use := Use{RanCode: times.oldestRun != never}
	use.Opened, use.Watched = w.opens.since(times.oldest, times.oldestRun)
	return use
}

// readUse asks a daemon only until it fails to answer, since jobs wait meanwhile.
func (r *run) readUse(ctx context.Context) Use {
	if r.DaemonUse != nil && !r.noDaemon {
		use, err := r.DaemonUse(ctx)
		if r.noDaemon = err != nil; err == nil {
			return use
		}
	}
	return r.Use()
}

// relisting says when cargo-home is next listed for things to watch.
type relisting struct {
	due       bool
	notBefore time.Time
	// signs are the times that move when there may be more to watch.
	signs [3]time.Time
}

// Observe keeps the crates and the watches up to date. Call it every second or so, from one
// goroutine. An idle host lists nothing.
func (w *Workspace) Observe() {
	git, _ := tree.Stat(filepath.Join(w.path, rustwide.GitCheckouts)) // a missing folder has no time
	registry, _ := tree.Stat(filepath.Join(w.path, rustwide.RegistryFiles))
	times, l := w.lookAtCrates(), &w.relisting
	signs := [3]time.Time{git.Changed, registry.Changed, times.latest}
	l.due, l.signs = l.due || signs != l.signs || w.opens.overflowed.Load(), signs
	if began := time.Now(); l.due && !began.Before(l.notBefore) {
		w.opens.addWatches(w.path)
		l.due, l.notBefore = times.oldest != never, began.Add(min(watchShare*time.Since(began), time.Minute))
		w.lookAtCrates() // a crate that comes next has begun after these watches
	}
}

// byUse pins a checkout or a source that an unfinished crate may have used, given the file that
// cargo opens for it and the watch that would see that. One that is damaged could only have failed the crate.
func (p pins) byUse(e *entry, file, watch string) keepReason {
	if e.damaged || e.poisoned {
		return ""
	}
	return cmp.Or(opened.when(p.use.Opened[keyOf(file)]), unwatched.when(p.use.RanCode && !p.use.Watched[keyOf(watch)]))
}

// byDerived pins a db or a .crate file along with what was made from it. Alone it is
// of no use to a sandbox, which cannot write to cargo-home.
func (p pins) byDerived(r *run, e *entry) keepReason {
	for _, d := range e.derived {
		if why := d.kind.pinned(r, d, p); why != "" && !d.removed {
			return why
		}
	}
	return ""
}

// evictUnwatched is the last resort on a disk that is about to fail every job.
func (r *run) evictUnwatched(ctx context.Context) error {
	isUnwatched := func(k incident.Kept) bool { return k.Why == string(unwatched) }
	if disk, err := r.pass.Disk(); err != nil || !r.isUrgent(disk) || !slices.ContainsFunc(r.pass.Kept, isUnwatched) {
		return nil
	}
	all := r.pass.All
	defer func() { r.pass.All = all }()
	r.pass.All, r.lastResort, r.kept = false, true, nil
	r.pass.Kept = r.pass.Kept[:r.keptBefore] // the rest is reported again
	clear(r.unlisted)
	return r.evictKinds(ctx, kinds)
}
