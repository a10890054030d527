package usage

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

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
func (w *workspace) slotItem(slot rustwide.Slot, folder string, t tree.Size) incident.SurveyItem {
	relative := path.Join(slot.Dir(), folder)
	item := w.item("the "+folder+" of "+string(slot), w.absolute(relative), t, relative)
	item.Worker = string(slot)
	return item
}

// knownTargets describes, without a walk, the targets that have a size and still exist.
func (w *workspace) knownTargets() (known findings) {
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
func (w *workspace) measure(ctx context.Context) findings {
	if w.root == nil {
		return findings{}
	}
	walks := []func() findings{func() findings { return findings{total: w.measurePath(ctx, trashDir)} }}
	for _, c := range w.caches {
		walks = append(walks, func() findings { return w.measureCache(ctx, c) })
	}
	for _, slot := range w.slots {
		for _, folder := range []string{rustwide.Source, rustwide.Target} {
			if _, known := w.Targets[slot]; known && folder == rustwide.Target {
				continue
			}
			walks = append(walks, func() findings {
				taken := w.measurePath(ctx, path.Join(slot.Dir(), folder))
				if w.weigh(taken) < incident.LeastShare {
					return findings{total: taken}
				}
				return findings{items: []incident.SurveyItem{w.slotItem(slot, folder, taken)}, total: taken}
			})
		}
	}
	return sideBySide(walks)
}

// measureAgain walks the known targets. With keepOld, one that it cannot finish
// keeps its old size, if that is more than was seen.
func (w *workspace) measureAgain(ctx context.Context, known findings, keepOld bool) findings {
	var walks []func() findings
	for _, item := range known.items {
		walks = append(walks, func() (found findings) {
			slot := rustwide.Slot(item.Worker)
			item.AtLeast = true
			if taken := w.measurePath(ctx, targetOf(slot)); !keepOld || !taken.Partial || taken.Bytes > item.Bytes {
				item = w.slotItem(slot, rustwide.Target, taken)
			}
			found.add(item)
			return found
		})
	}
	return sideBySide(walks)
}

// sideBySide runs walks at once, so that each gets its share of the time.
func sideBySide(walks []func() findings) (all findings) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(tree.MeterTrees)
	for _, walk := range walks {
		group.Go(func() error {
			found := walk()
			mu.Lock()
			defer mu.Unlock()
			all.merge(found)
			return nil
		})
	}
	_ = group.Wait() // none fails
	return all
}
