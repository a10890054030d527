package workspace

// This file gives up the target of a job that is given up. After a rustdoc command
// crater removes target/doc, and records a regression if that is missing. So the target and
// its doc never move, and their contents go one by one. That needs no mkdir, and a crash
// leaves each part whole or gone.

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const docFolder = "doc"

// Forfeit releases the contents of the target of the attempt that is in a slot now, which
// must never run again. The slot's next attempt has a new source, and pins its target as usual.
// It reports whether the target has its doc, without which the job must not end.
func (w *Workspace) Forfeit(slot rustwide.Slot) (hasDoc bool) {
	if source, err := tree.Stat(w.source(slot)); err == nil {
		w.forfeit.Store(slot, source)
	}
	makeDoc(w.target(slot))
	_, err := os.Lstat(filepath.Join(w.target(slot), docFolder))
	return err == nil
}

func (w *Workspace) isForfeit(slot rustwide.Slot) bool {
	then, ok := w.forfeit.Load(slot)
	now, err := tree.Stat(w.source(slot))
	return ok && err == nil && then == now
}

// splitForfeit replaces each forfeit target by its parts.
func (r *run) splitForfeit(targets []*entry) (entries []*entry) {
	for _, e := range targets {
		if !r.isForfeit(e.slot()) {
			entries = append(entries, e)
			continue
		}
		folders, doc := []string{e.path()}, path.Join(e.path(), docFolder)
		if pid, _ := r.holder(doc); pid == 0 { // or crater is removing it
			folders = append(folders, doc)
		}
		parts := r.list(e.kind, func(_ *tree.Dir, part *entry, _ tree.Info) bool { return part.path() != doc }, folders...)
		entries = slices.Concat(entries, parts)
	}
	return entries
}

// isPart reports an entry inside a target.
func (e *entry) isPart() bool { return strings.Count(e.dir, "/") > 1 }

// inDoc reports a part of target/doc, on which no later build depends.
func (e *entry) inDoc() bool { return e.isPart() && path.Base(e.dir) == docFolder }

// makeDocs gives a doc to each job that was paused before cargo made one.
func (r *run) makeDocs() {
	r.forfeit.Range(func(key, _ any) bool {
		if slot := key.(rustwide.Slot); !r.pass.DryRun && r.isForfeit(slot) {
			makeDoc(r.target(slot))
		}
		return true
	})
}

// makeDoc gives the doc to the target's owner, since the agent need not be root. If it
// fails, the doc is there or the next pass tries again.
func makeDoc(target string) {
	var owner unix.Stat_t
	if doc := filepath.Join(target, docFolder); unix.Stat(target, &owner) == nil && os.Mkdir(doc, 0o755) == nil {
		_ = os.Lchown(doc, int(owner.Uid), int(owner.Gid)) // only root can, or needs to
	}
}
