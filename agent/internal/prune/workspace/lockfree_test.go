package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// download keeps cargo's lock until the file is closed.
func download(t *testing.T, ws *rig.Workspace) *os.File {
	t.Helper()
	return lockFile(t, filepath.Join(ws.CargoHome(), ".package-cache"), unix.LOCK_EX)
}

func TestWhatNeedsNoLockGoesWhileADownloadKeepsIt(t *testing.T) {
	for _, fs := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		t.Run(string(fs), func(t *testing.T) {
			t.Parallel()
			ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{FS: fs}))
			w := New(ws.Dir, 0)
			// These are cheaper, and so fill the first batches.
			var deps []rig.Planted
			for i := range 2 * firstBatch {
				deps = append(deps, rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: fmt.Sprint("dep", i), Size: 64 * rig.KiB, Age: 1000 * day}))
			}
			dead := rig.Planted{Dir: plantSource(t, ws, "worker-1-tc1")}
			w.Log.SetAgentStart(time.Now().Add(time.Hour))
			idle := []rig.Planted{dead, rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 4096})}
			idle = append(idle, rig.Planted{Dir: rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: "finished", Size: 4096}).Store})
			w.Log.Finished([]string{"finished-1.0.0"})
			w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "job-1.0.0"}})
			busy, source := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: 4096}), plantSource(t, ws, jobSlot)
			stop := occupy(t, source)

			lock, pass, ended := download(t, ws), newPass(w), make(chan error, 1)
			pass.All = true
			go func() { ended <- w.Prune(t.Context(), &pass.Pass) }()
			rigtest.Eventually(t, "what is idle to go", func() bool { return !slices.ContainsFunc(idle, rig.Planted.Present) })
			wantKept(t, busy)
			stop()
			rigtest.Check(t, os.RemoveAll(source))
			rigtest.Eventually(t, "the target that fell idle meanwhile to go", func() bool { return !busy.Present() })
			wantKept(t, deps...)

			lock.Close()
			rigtest.Check(t, <-ended)
			wantGone(t, deps...)
			if pass.Waited < lockTurn {
				t.Errorf("the pass says that it waited %s", pass.Waited)
			}
		})
	}
}

// waitForGo is a test that runs until a file appears beside its executable, which
// is in the target.
const waitForGo = `
let beside = |name: &str| std::env::current_exe().unwrap().with_file_name(name);
std::fs::write(beside("running"), "").unwrap();
while !beside("go").exists() {
	assert!(beside("running").exists());
	std::thread::sleep(std::time::Duration::from_millis(10));
}`

func TestAJobThatStartsBetweenTheCheckAndTheRenameKeepsItsTarget(t *testing.T) {
	for name, sandbox := range map[string]rig.Sandbox{"a container for each command": rig.SandboxDocker, "one for each attempt": rig.SandboxDockerExec} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			world := newWorld(t, 0, 0)
			engine := rigtest.Engine(t, rig.EngineOptions{Dir: rigtest.Disk(t, rig.DiskOptions{}).Dir})
			worker := rigtest.Worker(t, rig.WorkerOptions{Workspace: world.ws, Upstream: world.up, Mode: rig.ModeTest, Sandbox: sandbox, Engine: engine})
			crate := rigtest.Crate(t, world.up, rig.Package{Name: "late", Test: waitForGo})
			target := rigtest.Plant(t, world.ws.PlantTarget, rig.Plant{Name: jobSlot, Size: 4096})
			lock, result := download(t, world.ws), make(chan rig.Result, 1)

			w := New(world.ws.Dir, time.Hour)
			w.beforeMove = func(*entry) {
				lock.Close()
				go func() { result <- worker.Run(t.Context(), crate) }()
				rigtest.Eventually(t, "the job's test to run", func() bool { return rig.Exists(filepath.Join(target.Dir, "debug/deps/running")) })
			}
			if pass := everything(t, w); len(pass.actions) > 0 || !pass.keptFor("") {
				t.Errorf("the pass did %+v and kept %+v", pass.actions, pass.Kept)
			}
			_ = os.WriteFile(filepath.Join(target.Dir, "debug/deps/go"), nil, 0o644) // if it is gone, the job says so
			rigtest.Check(t, (<-result).Err())
		})
	}
}

func TestWhatAJobTakesUpDuringTheStallIsPutBack(t *testing.T) {
	for _, name := range []incident.Kind{incident.Target, incident.CrateCache, incident.DeadSource} {
		t.Run(string(name), func(t *testing.T) {
			t.Parallel()
			ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{})) // ext4 gives an inode's number out again
			w := New(ws.Dir, 0)
			path, start := pinCases[name](t, ws, w)
			download(t, ws)
			stalled := false
			w.beforeMove = func(*entry) {
				stalled = true
				if name == incident.DeadSource { // its worker clears it, and makes the next
					rigtest.Check(t, os.RemoveAll(path))
					plantSource(t, ws, jobSlot)
				}
				start()
			}
			if pass := everything(t, w); !stalled || !rig.Exists(path) || len(pass.actions) > 0 {
				t.Errorf("the pass did %+v and kept %+v", pass.actions, pass.Kept)
			}
		})
	}
}

func TestATargetInTheTrashWaitsForItsSlotsJob(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: 4096})
	// The pass is killed just after the move, which a job has beaten.
	var leftover string
	rigtest.Check(t, w.withRun(t.Context(), &newPass(w).Pass, func(r *run) error {
		slot, err := r.root.Sub(rustwide.Slot(jobSlot).Dir())
		rigtest.Check(t, err)
		defer slot.Close()
		item, err := r.trash.put(slot, r.scan(kinds...)[incident.Target][0])
		leftover = ws.Path(item.folder, item.name)
		return err
	}))
	source := plantSource(t, ws, jobSlot)
	if pass := everything(t, w); target.Present() || !rig.Exists(leftover) || !pass.keptFor(string(inAttempt)) {
		t.Fatalf("beside the job, the pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
	rigtest.Check(t, os.RemoveAll(source))
	everything(t, w)
	wantGone(t, rig.Planted{Dir: leftover})
}

func TestADryRunDoesNotListWhatCargoIsStillWriting(t *testing.T) {
	rigtest.Need(t, "flock")
	ws := rigtest.Workspace(t, nil)
	w, lock := New(ws.Dir, time.Hour), filepath.Join(ws.CargoHome(), ".package-cache")
	marker := filepath.Join(rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "dep", Size: 4096}).Dir, okFile)
	rigtest.Check(t, os.Remove(marker))
	plan := func() *done {
		pass := newPass(w)
		pass.All, pass.DryRun = true, true
		return pass.run(t, w)
	}
	writer := exec.CommandContext(t.Context(), "flock", "--no-fork", lock, "sleep", "600")
	rigtest.Check(t, writer.Start())
	rigtest.Eventually(t, "the download", func() bool { return locked(lock, false) })
	if pass := plan(); len(pass.actions) > 0 || !pass.keptFor("still at work") {
		t.Errorf("beside the download, the plan is %+v", pass.actions)
	}
	_, _ = writer.Process.Kill(), writer.Wait()
	if pass := plan(); len(pass.actions) == 0 || pass.actions[0].Why != "half-written" {
		t.Errorf("once it had died, the plan is %+v", pass.actions)
	}
}

func TestCargoHomeIsLeftAloneBesideABuildThatIsNotCraters(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	// The standard library's dependencies are in no job's lockfile.
	std := rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "hashbrown", Size: 4096, Age: day})
	source := plantSource(t, ws, "serde-1.0.0")
	if pass := everything(t, w); !pass.keptFor("builds/serde-1.0.0 is not crater's") {
		t.Errorf("the pass kept %+v", pass.Kept)
	}
	wantKept(t, std)
	rigtest.Check(t, rig.Backdate(source, day))
	stop := occupy(t, source)
	everything(t, w)
	wantKept(t, std)

	stop() // what it leaves behind stops no prune
	everything(t, w)
	wantGone(t, std)
}

func TestACachedCrateIsPutBackForAJobThatTheLogDoesNotShowYet(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	cached := rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: "job", Size: 4096})
	w.Log.Finished([]string{"job-1.0.0"})
	w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "next-1.0.0"}})
	download(t, ws)
	w.beforeMove = func(*entry) { plantSource(t, ws, jobSlot) }
	if pass := everything(t, w); !rig.Exists(cached.Store) || !pass.keptFor("a worker is on that crate") {
		t.Errorf("the pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
}

func TestWhatAStoppedPassFoundIdleDoesNotWaitForTheSlotsNextJob(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: rig.MiB, Files: 100})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	w.beforeMove = func(*entry) { stop() }
	pass := newPass(w)
	pass.All = true
	if err := w.Prune(ctx, &pass.Pass); !errors.Is(err, context.Canceled) {
		t.Fatalf("the pass ended with %v", err)
	}
	plantSource(t, ws, jobSlot)
	if pass := everything(t, w); len(pass.actions) != 1 || pass.actions[0].Kind != incident.Trash {
		t.Errorf("the next pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
}
