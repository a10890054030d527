package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// Why an entry is pinned.
const (
	inLockfile = "a job's lockfile lists it"
	inAttempt  = "its worker is in an attempt"
)

// pins is what the jobs with a source folder need.
type pins struct {
	locks []*lockfile
	// unknown says why some job's needs cannot be told, which pins all of
	// cargo-home.
	unknown string
	// unreadable lists the slots behind unknown.
	unreadable []string
	// cache is read only when an entry of cache/ asks for it.
	cache func() cacheUse
}

// slots lists the build folders. Unlike a removal this follows links and
// mounts: a job that is missed here would be broken.
func (w *Workspace) slots() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(w.path, builds))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

func (w *Workspace) source(slot string) string { return filepath.Join(w.path, builds, slot, "source") }

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// readPins is the truth only under cargo's lock, once that has settled.
func (s *sweep) readPins() pins {
	p := pins{cache: sync.OnceValue(s.readCacheUse)}
	slots, err := s.slots()
	if err != nil {
		p.unknown = "the build folders cannot be listed: " + err.Error()
	}
	var unlocked []string
	for _, slot := range slots {
		source := s.source(slot)
		info, err := os.Stat(source)
		if absent(err) || (err == nil && !info.IsDir()) || s.gone[slot] {
			continue
		}
		lock, err := s.lockfiles.read(source)
		switch {
		case err == nil:
			p.locks = append(p.locks, lock)
		case absent(err) && readManifest(source).Workspace != "":
			s.unreadable(&p, slot, errors.New("it is in another folder"))
		case absent(err), s.urgent && errors.Is(err, errEmptyLockfile):
			unlocked = append(unlocked, slot)
		default:
			s.unreadable(&p, slot, err)
		}
	}
	// A job with no lockfile has not fetched yet, unless its sandbox is up.
	for slot := range s.sandboxed(unlocked) {
		p.unknown = fmt.Sprintf("the sandbox of %s runs without a lockfile", slot)
	}
	return p
}

func (s *sweep) unreadable(p *pins, slot string, cause error) {
	if born, ok := s.born(slot); ok && s.abandoned[slot] == born.inode && len(s.inUse([]string{slot})) == 0 {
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
func (s *sweep) firstPins(ctx context.Context) pins {
	p := s.readPins()
	old := map[string]uint64{}
	used := s.inUse(p.unreadable)
	for _, slot := range p.unreadable {
		if born, ok := s.born(slot); ok && !used[slot] && s.now.Sub(born.modified) >= time.Duration(s.minAge.Load()) {
			old[slot] = born.inode
		}
	}
	if len(old) == 0 {
		return p
	}
	if pause.For(ctx, betweenLooks) {
		s.abandoned = old
	}
	return s.readPins()
}

// pinned says why e must stay, or nothing.
func (s *sweep) pinned(e *entry, p pins) string {
	switch {
	case e.kind == incident.Target:
		if _, err := os.Lstat(s.source(path.Base(e.dir))); !absent(err) && !s.gone[path.Base(e.dir)] {
			return inAttempt
		}
	case e.kind == incident.CrateCache:
		return s.cacheNeeded(e, p.cache)
	case e.kind == incident.CrateFile && e.damaged:
		// No job can be using it, and one that waits for it will fetch it again.
	case !e.inCargoHome():
	case p.unknown != "":
		return p.unknown
	case slices.ContainsFunc(p.locks, e.listedIn):
		return inLockfile
	}
	return ""
}

func (e *entry) listedIn(lock *lockfile) bool {
	switch e.kind {
	case incident.GitCheckout:
		name := strings.ToLower(e.name)
		return slices.ContainsFunc(lock.commits, func(commit string) bool {
			return strings.HasPrefix(commit, name) || strings.HasPrefix(name, commit)
		})
	case incident.GitDB:
		// By name too, for a job that has yet to make its checkout.
		return slices.Contains(lock.repos, repoOf(e.name)) ||
			slices.ContainsFunc(e.derived, func(c *entry) bool { return !c.removed && c.listedIn(lock) })
	case incident.CrateFile:
		return lock.crates[strings.TrimSuffix(e.name, ".crate")]
	default:
		return lock.crates[e.name]
	}
}
