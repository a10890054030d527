package workspace

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// entry is one thing that is removed whole.
type entry struct {
	kind kind
	dir  string // its folder, below the workspace
	name string
	// inode tells the entry from a later one of the same name.
	inode uint64
	// used and changed are in Unix nanoseconds, to keep entries small.
	used, changed int64
	// derived are made from this entry, and go no later than it does: a db's
	// checkouts, a .crate file's unpacked source.
	derived []*entry
	size    tree.Size
	score   float64
	// damaged is set for what was cut off as it was written, and poisoned once the
	// kind's damageProof has found something.
	damaged, poisoned bool
	// sizeUncertain is set when size is only a lower bound, or may be out of date.
	sizeUncertain bool
	// byCargo is set when used is from cargo's record, and not from a file's time.
	byCargo bool
	// decided is set once the entry has been chosen or ruled out, and removed
	// once it is gone.
	measured, decided, removed bool
}

func (e *entry) path() string { return path.Join(e.dir, e.name) }

func (e *entry) lastUsed() time.Time { return time.Unix(0, e.used) }

// changedBy reports whether now shows a change since the scan.
func (e *entry) changedBy(now tree.Info) bool { return now.Changed.UnixNano() != e.changed }

// slot is for an entry that lies in one.
func (e *entry) slot() rustwide.Slot {
	slot, _, _ := strings.Cut(strings.TrimPrefix(e.dir, rustwide.Builds+"/"), "/")
	return rustwide.Slot(slot)
}

func (e *entry) isLockFree() bool { return e.kind.traits().lockFree != nil }

// inCargoHome reports whether lockfiles decide if the entry is needed.
func (e *entry) inCargoHome() bool { return strings.HasPrefix(e.dir, rustwide.CargoHome+"/") }

// scanned holds the entries of each kind.
type scanned map[incident.Kind][]*entry

// scan lists every entry, without a lock: each is looked at again under it.
func (r *run) scan(kinds ...kind) scanned {
	found := scanned{}
	for _, k := range kinds {
		found[k.traits().Kind] = k.scan(r, found)
	}
	return found
}

// With a cold cache each entry waits for the disk, and the pass for all of them, so
// several readers share a large folder.
const (
	scanReaders = 8
	scanChunk   = 256
)

// list returns as entries of k the names that accept takes in the folders. One
// that is missing, a link or another mount has none. accept is called concurrently.
func (r *run) list(k kind, accept func(*tree.Dir, *entry, tree.Info) bool, folders ...string) []*entry {
	var entries []*entry
	for _, folder := range folders {
		dir, err := r.root.Sub(folder)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) && !r.unlisted[folder] {
				r.unlisted[folder] = true
				r.pass.Keep(incident.Folder, folder, "it is a link, another mount, or unreadable", 0)
			}
			continue
		}
		names, _ := dir.Names() // what was listed is enough
		found := make([]*entry, len(names))
		var readers errgroup.Group
		readers.SetLimit(scanReaders)
		for from := 0; from < len(names); from += scanChunk {
			readers.Go(func() error {
				for i := from; i < min(from+scanChunk, len(names)); i++ {
					info, err := dir.Stat(names[i])
					e := &entry{kind: k, dir: folder, name: names[i], inode: info.Inode, used: info.Modified.UnixNano(), changed: info.Changed.UnixNano()}
					if err == nil && accept(dir, e, info) {
						found[i] = e
					}
				}
				return nil
			})
		}
		_ = readers.Wait() // none fails
		dir.Close()
		entries = append(entries, slices.DeleteFunc(found, func(e *entry) bool { return e == nil })...)
	}
	return entries
}

func acceptFolder(_ *tree.Dir, _ *entry, info tree.Info) bool { return info.Dir }

// subfolders returns the paths of the folders in a folder.
func (r *run) subfolders(folder string) []string {
	var paths []string
	for _, e := range r.list(nil, acceptFolder, folder) {
		paths = append(paths, e.path())
	}
	return paths
}

// byName indexes entries by the name of their folder and their own.
func byName(entries []*entry) map[[2]string]*entry {
	index := make(map[[2]string]*entry, len(entries))
	for _, e := range entries {
		index[[2]string{path.Base(e.dir), e.name}] = e
	}
	return index
}

// linkDerived adds each derived entry to the origin that originOf names.
func linkDerived(origins, derived []*entry, originOf func(*entry) (parent, name string)) {
	index := byName(origins)
	for _, e := range derived {
		parent, name := originOf(e)
		if origin := index[[2]string{parent, name}]; origin != nil {
			origin.derived = append(origin.derived, e)
		}
	}
}
