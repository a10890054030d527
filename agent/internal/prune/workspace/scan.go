package workspace

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

// okFile is written last into a checkout or an unpacked source.
const okFile = ".cargo-ok"

// entry is one thing that is removed whole.
type entry struct {
	kind incident.Kind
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
	uses    float32
	damaged bool
	// wanted is set when a job was lately seen to list the entry.
	wanted bool
	// taken is set once the entry has been chosen or ruled out, and removed
	// once it is gone.
	measured, taken, removed bool
}

func (e *entry) path() string { return path.Join(e.dir, e.name) }

func (e *entry) lastUsed() time.Time { return time.Unix(0, e.used) }

// inCargoHome reports whether lockfiles decide if the entry is needed.
func (e *entry) inCargoHome() bool { return strings.HasPrefix(e.dir, cargoHome+"/") }

// scan lists every entry, without a lock: each is looked at again under it.
func (s *sweep) scan() []*entry {
	entries := append(s.scanGit(), s.scanRegistry()...)
	readLastUse(s.path, entries)
	entries = append(entries, s.scanCrateCache()...)
	for _, slot := range s.folders(builds) {
		s.list(path.Join(builds, slot), func(dir *tree.Dir, e *entry, info tree.Info) {
			if e.name == "target" && info.Dir {
				// The slot's own time moves as each attempt starts and ends.
				if slot, err := dir.Stat("."); err == nil {
					e.used = max(e.used, slot.Modified.UnixNano())
				}
				e.kind, entries = incident.Target, append(entries, e)
			}
		})
	}
	return entries
}

func (s *sweep) scanGit() []*entry {
	var entries []*entry
	dbs := map[string]*entry{}
	s.list(gitDBs, func(_ *tree.Dir, e *entry, info tree.Info) {
		if info.Dir {
			e.kind, dbs[e.name], entries = incident.GitDB, e, append(entries, e)
		}
	})
	for _, repo := range s.folders(gitCheckouts) {
		s.list(path.Join(gitCheckouts, repo), func(dir *tree.Dir, e *entry, info tree.Info) {
			if !info.Dir {
				return
			}
			e.kind, e.damaged, entries = incident.GitCheckout, halfWritten(dir, e.name), append(entries, e)
			if db := dbs[repo]; db != nil {
				db.derived = append(db.derived, e)
			}
		})
	}
	return entries
}

func (s *sweep) scanRegistry() []*entry {
	var entries []*entry
	sources := map[[2]string]*entry{}
	for _, registry := range s.folders(registrySrc) {
		s.list(path.Join(registrySrc, registry), func(dir *tree.Dir, e *entry, info tree.Info) {
			if info.Dir {
				e.kind, e.damaged, entries = incident.RegistrySource, halfWritten(dir, e.name), append(entries, e)
				sources[[2]string{registry, e.name}] = e
			}
		})
	}
	for _, registry := range s.folders(registryFile) {
		s.list(path.Join(registryFile, registry), func(_ *tree.Dir, e *entry, info tree.Info) {
			name, ok := strings.CutSuffix(e.name, ".crate")
			if !ok || !info.Regular {
				return
			}
			e.kind, entries = incident.CrateFile, append(entries, e)
			if source := sources[[2]string{registry, name}]; source != nil {
				e.derived = []*entry{source}
			}
		})
	}
	return entries
}

func (s *sweep) scanCrateCache() []*entry {
	var entries []*entry
	for _, folder := range s.folders(crateCache) {
		dir := path.Join(crateCache, folder)
		if folder == "git-repos" {
			s.list(dir, func(_ *tree.Dir, e *entry, info tree.Info) {
				if info.Dir {
					e.kind, entries = incident.CrateCache, append(entries, e)
				}
			})
		} else if strings.HasSuffix(folder, "-sources") {
			for _, crate := range s.folders(dir) {
				s.list(path.Join(dir, crate), func(_ *tree.Dir, e *entry, info tree.Info) {
					if info.Regular && strings.HasSuffix(e.name, ".crate") {
						e.kind, entries = incident.CrateCache, append(entries, e)
					}
				})
			}
		}
	}
	return entries
}

// list visits the names in a folder. One that is missing, a link or another
// mount has none.
func (s *sweep) list(folder string, visit func(*tree.Dir, *entry, tree.Info)) {
	dir, err := s.root.Sub(folder)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			s.pass.Keep(incident.Folder, folder, "it is a link, another mount, or unreadable", 0)
		}
		return
	}
	defer dir.Close()
	names, _ := dir.Names() // what was listed is enough
	for _, name := range names {
		if info, err := dir.Stat(name); err == nil {
			visit(dir, &entry{
				dir: folder, name: name, inode: info.Inode,
				used: info.Modified.UnixNano(), changed: info.Changed.UnixNano(),
			}, info)
		}
	}
}

func (s *sweep) folders(folder string) []string {
	var names []string
	s.list(folder, func(_ *tree.Dir, e *entry, info tree.Info) {
		if info.Dir {
			names = append(names, e.name)
		}
	})
	return names
}

// halfWritten reports a checkout or source that cargo never finished. The
// look may pass through a link swapped in just now, which only misjudges it.
func halfWritten(dir *tree.Dir, name string) bool {
	_, err := dir.Stat(name + "/" + okFile)
	return errors.Is(err, fs.ErrNotExist)
}
