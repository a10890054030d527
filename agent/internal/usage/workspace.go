package usage

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// trashDir is counted and never named: it is on its way out, and a pass reports
// what cannot be deleted.
const trashDir = prune.Folder + "/" + prune.TrashFolder

// workspace measures the parts of a workspace that have an owner. Paths are
// relative to root. With no root, it finds nothing.
type workspace struct {
	*run
	root   *tree.Dir
	slots  []rustwide.Slot
	caches []cache
}

func (r *run) openWorkspace() *workspace {
	w := &workspace{run: r}
	if r.Workspace == "" {
		return w
	}
	var err error
	if w.root, err = tree.Open(r.Workspace); err != nil {
		return w
	}
	for _, name := range w.names(rustwide.Builds) {
		w.slots = append(w.slots, rustwide.Slot(name))
	}
	w.caches = w.listCaches()
	return w
}

func (w *workspace) close() {
	if w.root != nil {
		w.root.Close()
	}
}

func (w *workspace) names(folder string) []string {
	dir, err := w.root.Sub(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Names() // what cannot be read ends up as unaccounted
	return names
}

func (w *workspace) absolute(relative string) string { return filepath.Join(w.Workspace, relative) }

func targetOf(slot rustwide.Slot) string { return path.Join(slot.Dir(), rustwide.Target) }

// paths lists all that w accounts for.
func (w *workspace) paths() []string {
	if w.root == nil {
		return nil
	}
	paths := []string{trashDir}
	for _, slot := range w.slots {
		paths = append(paths, targetOf(slot), slot.SourceDir())
	}
	for _, c := range w.caches {
		paths = append(paths, c.folders...)
	}
	for i := range paths {
		paths[i] = w.absolute(paths[i])
	}
	return paths
}

func (w *workspace) measurePath(ctx context.Context, relative string) tree.Size {
	parent, err := w.root.Sub(path.Dir(relative))
	if err != nil {
		return tree.Size{Partial: errors.Is(err, fs.ErrPermission)}
	}
	defer parent.Close()
	return w.meter.Measure(ctx, parent, path.Base(relative))
}

// slotItem describes a slot's target or source.
func (w *workspace) slotItem(slot rustwide.Slot, folder string, size tree.Size) incident.Usage {
	item := w.item("the "+folder+" of "+string(slot), w.absolute(path.Join(slot.Dir(), folder)), size)
	item.Worker = string(slot)
	return item
}

// knownTargets describes, without a walk, the targets that have a size and still exist.
func (w *workspace) knownTargets() (known contents) {
	for _, slot := range w.slots {
		t, ok := w.Targets[slot]
		item := w.slotItem(slot, rustwide.Target, tree.Size{Bytes: t.Bytes, Inodes: t.Inodes, Partial: w.began.Sub(t.MeasuredAt) > freshFor})
		item.MeasuredAt = t.MeasuredAt
		if ok && !gone(item) {
			known.add(item)
		}
	}
	return known
}

// measure walks all of w's paths but the known targets.
func (w *workspace) measure(ctx context.Context) contents {
	if w.root == nil {
		return contents{}
	}
	walks := []func() contents{func() contents { return contents{total: w.measurePath(ctx, trashDir)} }}
	for _, c := range w.caches {
		walks = append(walks, func() contents { return w.measureCache(ctx, c) })
	}
	for _, slot := range w.slots {
		for _, folder := range []string{rustwide.Source, rustwide.Target} {
			if _, known := w.Targets[slot]; known && folder == rustwide.Target {
				continue
			}
			walks = append(walks, func() contents {
				size := w.measurePath(ctx, path.Join(slot.Dir(), folder))
				if w.weigh(size) < incident.LeastShare {
					return contents{total: size}
				}
				return contents{items: []incident.Usage{w.slotItem(slot, folder, size)}, total: size}
			})
		}
	}
	return join(tree.SideBySide(walks)...)
}

// measureAgain walks the known targets. With keepOld, one that it cannot finish
// keeps its old size, if that is more than was seen.
func (w *workspace) measureAgain(ctx context.Context, known contents, keepOld bool) contents {
	var walks []func() contents
	for _, item := range known.items {
		walks = append(walks, func() (found contents) {
			slot := rustwide.Slot(item.Worker)
			item.AtLeast = true
			if size := w.measurePath(ctx, targetOf(slot)); !keepOld || !size.Partial || size.Bytes > item.Bytes {
				item = w.slotItem(slot, rustwide.Target, size)
			}
			found.add(item)
			return found
		})
	}
	return join(tree.SideBySide(walks)...)
}

// cache is a list of repositories or crates, each with an entry in one or more folders.
type cache struct {
	// plural names the entries that are too small to be named singly, and what names one.
	plural string
	what   func(name string) string
	// folders has the longest-lived first.
	folders []string
}

func (w *workspace) listCaches() []cache {
	caches := []cache{
		{"git repositories", func(name string) string { return "the git repository " + rustwide.RepoOfDB(name) }, []string{rustwide.GitDBs, rustwide.GitCheckouts}},
		{"clones of tested repositories", func(name string) string { return "the clone of " + rustwide.RepoOfClone(name) }, []string{rustwide.GitRepos}},
	}
	for _, name := range w.names(rustwide.Cache) {
		if strings.HasSuffix(name, rustwide.CrateSourcesSuffix) {
			folders := []string{path.Join(rustwide.Cache, name)}
			caches = append(caches, cache{"downloads of tested crates", func(name string) string { return "the downloads of " + name }, folders})
		}
	}
	registries := slices.Concat(w.names(rustwide.RegistryFiles), w.names(rustwide.RegistrySources))
	slices.Sort(registries)
	for _, registry := range slices.Compact(registries) {
		folders := []string{path.Join(rustwide.RegistryFiles, registry), path.Join(rustwide.RegistrySources, registry)}
		caches = append(caches, cache{"crates", func(name string) string { return "the crate " + rustwide.CrateOfFile(name) }, folders})
	}
	return caches
}

// measureCache names each large entry, and the rest as one.
func (w *workspace) measureCache(ctx context.Context, c cache) (found contents) {
	entries := map[string][]string{} // the paths of each
	for _, folder := range c.folders {
		for _, name := range w.names(folder) {
			key := rustwide.CrateOfFile(name) // a .crate file goes with its source
			entries[key] = append(entries[key], path.Join(folder, name))
		}
	}
	var rest tree.Size
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if ctx.Err() != nil {
			rest.Partial = true
			break
		}
		var size tree.Size
		paths := entries[key]
		for _, part := range paths {
			size.Add(w.measurePath(ctx, part))
		}
		if w.weigh(size) >= incident.LeastShare {
			found.add(w.item(c.what(path.Base(paths[0])), w.absolute(paths[0]), size))
		} else {
			rest.Add(size)
		}
	}
	what := c.plural
	if len(found.items) > 0 {
		what = "other " + what
	}
	if w.weigh(rest) >= incident.LeastShare {
		found.items = append(found.items, w.item(what, w.absolute(c.folders[0]), rest))
	}
	found.total.Add(rest)
	return found
}
