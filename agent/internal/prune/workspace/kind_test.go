package workspace

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const jobSlot = "worker-0-tc1"

// pinCase plants one entry that a prune would remove. start begins a job that
// needs it, such that only the pin of the entry's own kind can keep it.
type pinCase func(t *testing.T, ws *rig.Workspace, w *Workspace) (path string, start func() (end func()))

// jobListing starts a job whose lockfile lists deps.
func jobListing(t *testing.T, ws *rig.Workspace, deps ...rig.Planted) func() func() {
	return func() func() {
		source := plantSource(t, ws, jobSlot, deps...)
		return func() { rigtest.Check(t, os.RemoveAll(source)) }
	}
}

// dependencyCase plants a git or registry dependency. A job that has only
// downloaded it has no checkout or source that would keep the download.
func dependencyCase(plant func(*rig.Workspace, rig.Plant) (rig.Planted, error), onlyDownloaded bool) pinCase {
	return func(t *testing.T, ws *rig.Workspace, _ *Workspace) (string, func() func()) {
		dep, err := plant(ws, rig.Plant{Name: "dep", Size: 4096})
		rigtest.Check(t, err)
		if !onlyDownloaded {
			return dep.Dir, jobListing(t, ws, dep)
		}
		rigtest.Check(t, os.RemoveAll(dep.Dir))
		return dep.Store, jobListing(t, ws, dep)
	}
}

var pinCases = map[incident.Kind]pinCase{
	incident.GitCheckout:    dependencyCase((*rig.Workspace).PlantGit, false),
	incident.GitDB:          dependencyCase((*rig.Workspace).PlantGit, true),
	incident.RegistrySource: dependencyCase((*rig.Workspace).PlantRegistry, false),
	incident.CrateFile:      dependencyCase((*rig.Workspace).PlantRegistry, true),
	incident.CrateCache: func(t *testing.T, ws *rig.Workspace, w *Workspace) (string, func() func()) {
		cached := rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: "tested", Size: 4096})
		moveOn := func() {
			w.Log.Finished([]string{"tested-1.0.0"})
			w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "next-1.0.0"}})
		}
		moveOn()
		return cached.Store, func() func() {
			w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "tested-1.0.0"}})
			return moveOn
		}
	},
	incident.RustupFile: func(t *testing.T, ws *rig.Workspace, _ *Workspace) (string, func() func()) {
		path, rustup := ws.Path("rustup-home/downloads/0123.partial"), t.TempDir()+"/rustup"
		rigtest.Check(t, errors.Join(rig.WriteFile(path, 4096), rig.Backdate(path, time.Hour), os.Symlink("/bin/sh", rustup)))
		return path, func() func() {
			cmd := exec.Command(rustup, "-c", "read x")
			cmd.Env = ws.CargoEnv()
			_, err := cmd.StdinPipe()
			rigtest.Check(t, errors.Join(err, cmd.Start()))
			return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
		}
	},
	incident.Target: func(t *testing.T, ws *rig.Workspace, _ *Workspace) (string, func() func()) {
		return rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: 4096}).Dir, jobListing(t, ws)
	},
	incident.DeadSource: func(t *testing.T, ws *rig.Workspace, w *Workspace) (string, func() func()) {
		source := plantSource(t, ws, jobSlot)
		w.Log.SetAgentStart(time.Now().Add(time.Hour))
		return source, func() func() { return occupy(t, source) }
	},
}

func TestEveryKindKeepsWhatALiveJobNeeds(t *testing.T) {
	for _, k := range kinds {
		name := k.traits().Kind
		t.Run(string(name), func(t *testing.T) {
			if pinCases[name] == nil {
				t.Fatal("it has no case in pinCases")
			}
			checkPin(t, k, pinCases[name])
		})
	}
}

func checkPin(t *testing.T, k kind, plant pinCase) {
	t.Helper()
	ws := rigtest.Workspace(t, nil)
	w, name := New(ws.Dir, 0), k.traits().Kind
	path, start := plant(t, ws, w)

	var end func()
	late := newPass(w)
	rigtest.Check(t, w.withRun(t.Context(), &late.Pass, func(r *run) error {
		chosen := r.scan(kinds...)[name]
		if len(chosen) != 1 || ws.Path(chosen[0].path()) != path {
			t.Fatalf("the scan found %d entries, want only %s", len(chosen), path)
		}
		end = start()
		return r.removeAll(t.Context(), chosen)
	}))
	if !rig.Exists(path) || len(late.Kept) == 0 {
		t.Fatalf("for a job that started after the scan, the pass did %+v and kept %+v", late.actions, late.Kept)
	}
	if pass := everything(t, w); !rig.Exists(path) {
		t.Fatalf("beside a live job, the pass did %+v", pass.actions)
	}
	end()
	pass := everything(t, w)
	if rig.Exists(path) || !slices.ContainsFunc(pass.actions, func(a incident.Action) bool {
		return a.Kind == name && ws.Path(a.What) == path && a.Why != ""
	}) {
		t.Errorf("once the job was over, the pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
}

func TestEveryKindHasItsOwnNameAndACost(t *testing.T) {
	seen := map[incident.Kind]bool{"": true}
	for _, k := range kinds {
		traits := k.traits()
		if seen[traits.Kind] || traits.minCost <= 0 {
			t.Errorf("%T has the traits %+v", k, traits)
		}
		seen[traits.Kind] = true
	}
}
