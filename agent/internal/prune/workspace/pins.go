package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Why an entry is pinned.
const (
	inLockfile keepReason = "a job's lockfile lists it"
	inAttempt  keepReason = "its worker is in an attempt"
)

// pins is what the jobs with a source folder need.
type pins struct {
	locks []*lockfile
	// unknown says why some job's needs cannot be told, which pins all of
	// cargo-home.
	unknown string
	// unreadable lists the slots behind unknown.
	unreadable []rustwide.Slot
	use        Use
	// These look at every process, and so are read only when an entry asks for them.
	cache      func() cacheUse
	rustupRuns func() bool
}

// slots lists the build folders. Unlike a removal this follows links and
// mounts: a job that is missed here would be broken.
func (w *Workspace) slots() ([]rustwide.Slot, error) {
	entries, err := os.ReadDir(filepath.Join(w.path, rustwide.Builds))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]rustwide.Slot, len(entries))
	for i, e := range entries {
		names[i] = rustwide.Slot(e.Name())
	}
	return names, err
}

func (w *Workspace) source(slot rustwide.Slot) string { return filepath.Join(w.path, slot.SourceDir()) }

// statSource describes a slot's source, if that is a folder.
func (w *Workspace) statSource(slot rustwide.Slot) (tree.Info, bool) {
	info, err := tree.Stat(w.source(slot))
	return info, err == nil && info.Dir
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// readPins is accurate only under cargo's lock, once that has settled.
func (r *run) readPins(ctx context.Context) pins {
	p := pins{cache: sync.OnceValue(r.readCacheUse), rustupRuns: sync.OnceValue(func() bool { return process.RustupRuns(r.path) })}
	slots, err := r.slots()
	if err != nil {
		p.unknown = "the build folders cannot be listed: " + err.Error()
	}
	var unlocked []rustwide.Slot
	for _, slot := range slots {
		source := r.source(slot)
		info, err := os.Stat(source)
		if absent(err) || (err == nil && !info.IsDir()) || r.gone[slot] {
			continue
		}
		if err == nil && slot.Other() == "" {
			// On docs.rs a job also uses the standard library's dependencies.
			if r.now.Sub(info.ModTime()).Abs() < longestAttempt || len(r.inUse([]rustwide.Slot{slot})) > 0 {
				p.unknown = fmt.Sprintf("%s is not crater's, so its job may need more than its lockfile lists", slot.Dir())
			}
			continue
		}
		lock, err := r.lockfiles.read(source)
		switch {
		case err == nil:
			p.locks = append(p.locks, lock)
		case absent(err) && readManifest(source).Workspace != "":
			r.unreadable(&p, slot, errors.New("it is in another folder"))
		case absent(err), r.urgent && errors.Is(err, errEmptyLockfile):
			unlocked = append(unlocked, slot)
		default:
			r.unreadable(&p, slot, err)
		}
	}
	// A job with no lockfile has not fetched yet, unless its sandbox is up.
	for slot := range r.users(unlocked, rustwide.Source, false) {
		p.unknown = fmt.Sprintf("the sandbox of %s runs without a lockfile", slot)
	}
	p.use = r.readUse(ctx) // last, to leave the least time for an open
	p.use.RanCode = p.use.RanCode && !r.lastResort
	return p
}

func (r *run) unreadable(p *pins, slot rustwide.Slot, cause error) {
	if source, ok := r.statSource(slot); ok && r.abandoned[slot] == source.Inode && len(r.inUse([]rustwide.Slot{slot})) == 0 {
		return
	}
	p.unknown = fmt.Sprintf("the lockfile of %s cannot be read (%v), so its job may need anything", slot, cause)
	p.unreadable = append(p.unreadable, slot)
}

// betweenLooks is longer than the moment between two commands of an attempt,
// in which no process uses its source.
const betweenLooks = time.Second

// firstPins reads the pins for planning. So that one bad job does not stop
// pruning for good, it stops waiting for those that are old and that nothing
// uses at two looks.
func (r *run) firstPins(ctx context.Context) pins {
	p := r.readPins(ctx)
	old := map[rustwide.Slot]uint64{}
	used := r.inUse(p.unreadable)
	for _, slot := range p.unreadable {
		if source, ok := r.statSource(slot); ok && !used[slot] && r.pastMinAge(source.Modified) {
			old[slot] = source.Inode
		}
	}
	if len(old) == 0 {
		return p
	}
	if pause.For(ctx, betweenLooks) {
		r.abandoned = old
	}
	return r.readPins(ctx)
}

// byLockfile pins an entry of cargo-home that some job's lockfile lists, or may.
func (p pins) byLockfile(lists func(*lockfile) bool) keepReason {
	return cmp.Or(keepReason(p.unknown), inLockfile.when(slices.ContainsFunc(p.locks, lists)))
}
