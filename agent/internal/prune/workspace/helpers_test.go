package workspace

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const day = 24 * time.Hour

var marks = plan.Levels{Low: 0.65, High: 0.75, Hold: 0.95}

// done is a pass with the actions that it took.
type done struct {
	prune.Pass
	actions []incident.Action
}

func newPass(w *Workspace) *done {
	d := &done{Pass: prune.Pass{Path: w.path, Levels: marks}}
	d.Record = func(a incident.Action) { d.actions = append(d.actions, a) }
	return d
}

func (d *done) run(t testing.TB, w *Workspace) *done {
	t.Helper()
	rigtest.Check(t, w.Prune(t.Context(), &d.Pass))
	for _, a := range d.actions {
		if a.Error != "" {
			t.Errorf("failed on %s: %s", a.What, a.Error)
		}
	}
	return d
}

func toLowMark(t testing.TB, w *Workspace) *done {
	t.Helper()
	return newPass(w).run(t, w)
}

func everything(t testing.TB, w *Workspace) *done {
	t.Helper()
	d := newPass(w)
	d.All = true
	return d.run(t, w)
}

func (d *done) keptFor(why string) bool {
	return slices.ContainsFunc(d.Kept, func(k incident.Kept) bool { return strings.Contains(k.Why, why) })
}

// order returns the index of the first action on a path with the given part.
func (d *done) order(part string) int {
	return slices.IndexFunc(d.actions, func(a incident.Action) bool { return strings.Contains(a.What, part) })
}

// watching has w see what is opened, as a daemon does.
func watching(t testing.TB, w *Workspace) *Workspace {
	t.Helper()
	rigtest.Check(t, w.Watch(t.Context()))
	observe(w)
	return w
}

// observe does not wait for the next listing to fall due.
func observe(w *Workspace) {
	w.relisting.due, w.relisting.notBefore = true, time.Time{}
	w.Observe()
}

func plantSource(t testing.TB, ws *rig.Workspace, slot string, pins ...rig.Planted) string {
	t.Helper()
	source, err := ws.PlantSource(slot, pins...)
	rigtest.Check(t, err)
	return source
}

func wantKept(t testing.TB, entries ...rig.Planted) {
	t.Helper()
	for _, e := range entries {
		if !e.Present() {
			t.Errorf("%s %s was removed", e.Dir, e.Store)
		}
	}
}

func wantGone(t testing.TB, entries ...rig.Planted) {
	t.Helper()
	for _, e := range entries {
		if rig.Exists(e.Dir) || rig.Exists(e.Store) {
			t.Errorf("%s %s is still there", e.Dir, e.Store)
		}
	}
}

// listing describes a tree well enough to show any change to it.
func listing(t testing.TB, top string) string {
	t.Helper()
	var text strings.Builder
	rigtest.Check(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			fmt.Fprintln(&text, path, info.Size(), info.ModTime())
		}
		return err
	}))
	return text.String()
}

func stoppedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
