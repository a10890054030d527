package workspace

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

var (
	stressJobs = flag.Int("jobs", 40, "jobs that run beside the pruner")
	crashes    = flag.Int("crashes", 100, "prunes that are killed")
)

// world is an upstream with dependencies of each kind.
type world struct {
	ws   *rig.Workspace
	up   *rig.Upstream
	deps []rig.Crate
}

func newWorld(t *testing.T, deps, files int) world {
	t.Helper()
	w := world{ws: rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{Size: 512 * rig.MiB})), up: rigtest.Upstream(t)}
	for i := range deps {
		p := rig.Package{Name: fmt.Sprint("dep", i), Size: 20 * rig.KiB, Files: files}
		if i%4 == 0 {
			p.Submodules = []rig.Crate{rigtest.Repo(t, w.up, rig.Package{Name: fmt.Sprint("sub", i), Size: 10 * rig.KiB})}
		}
		if i%2 == 0 {
			w.deps = append(w.deps, rigtest.Repo(t, w.up, p))
		} else {
			w.deps = append(w.deps, rigtest.Crate(t, w.up, p))
		}
	}
	return w
}

func (w world) worker(t *testing.T, id int, mode rig.Mode) *rig.Worker {
	t.Helper()
	return rigtest.Worker(t, rig.WorkerOptions{Workspace: w.ws, Upstream: w.up, ID: id, Mode: mode})
}

func (w world) indexConfig(t *testing.T) string {
	t.Helper()
	matches, _ := filepath.Glob(w.ws.Path(rustwide.CargoHome, "registry/index/*/config.json"))
	if len(matches) != 1 {
		t.Fatalf("the index's configurations are %v", matches)
	}
	return matches[0]
}

// Cargo rewrites this file in place as it updates the index, and a sandbox reads
// it under no lock. That fails a job now and then with no pruner at all, so the
// next test makes the file read-only.
func TestEmptyIndexConfigFailsAJobWithNoPruner(t *testing.T) {
	w := newWorld(t, 2, 1)
	worker := w.worker(t, 0, rig.ModeCheck)
	rigtest.Check(t, worker.Prepare(t.Context(), rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps[1:]})).Err())
	rigtest.Check(t, os.Truncate(w.indexConfig(t), 0))
	if result := worker.Build(t.Context()); !strings.Contains(result.Output, "config.json not found in registry") {
		t.Errorf("the job said:\n%s", result.Output)
	}
}

func TestBusyWorkersLoseNothingToAnEndlessPrune(t *testing.T) {
	w, random := newWorld(t, 24, 1), rand.New(rand.NewPCG(1, 2))
	jobs := make(chan rig.Crate, *stressJobs)
	for i := range *stressJobs / 2 { // each crate is a job on two toolchains
		pick := random.Perm(len(w.deps))
		jobs <- rigtest.Crate(t, w.up, rig.Package{
			Name: fmt.Sprint("job", i), Deps: []rig.Crate{w.deps[pick[0]], w.deps[pick[1]]}, Lockfile: rig.Lockfile(i % 3),
			Test: "std::thread::sleep(std::time::Duration::from_millis(50));",
		})
	}
	close(jobs)
	rigtest.Check(t, w.worker(t, 0, rig.ModeCheck).Run(t.Context(), rigtest.Crate(t, w.up, rig.Package{Name: "first", Deps: w.deps[1:2]})).Err())
	config := w.indexConfig(t)
	rigtest.Check(t, errors.Join(unix.Mount(config, config, "", unix.MS_BIND, ""), unix.Mount("", config, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")))
	pruner := watching(t, New(w.ws.Dir, 0))
	var workers sync.WaitGroup
	var passed atomic.Int32
	for id := range 4 {
		worker := w.worker(t, id, rig.ModeTest)
		workers.Go(func() {
			for crate := range jobs {
				for _, result := range worker.Process(t.Context(), crate) {
					if !result.OK() || result.Attempts != 1 {
						t.Errorf("after %d attempts: %v", result.Attempts, result.Err())
					}
					passed.Add(1)
				}
			}
		})
	}
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		workers.Wait()
		stop()
	}()
	removed := map[incident.Kind]int{}
	for ctx.Err() == nil {
		observe(pruner)
		for _, total := range everything(t, pruner).Totals {
			removed[total.Kind] += total.Count
		}
		time.Sleep(5 * time.Millisecond)
	}
	t.Logf("%d jobs ran beside these removals: %v", passed.Load(), removed)
	for _, kind := range []incident.Kind{incident.GitCheckout, incident.GitDB, incident.RegistrySource, incident.CrateFile, incident.Target} {
		if removed[kind] == 0 {
			t.Errorf("no %s was removed, so the test shows nothing of them", kind)
		}
	}
}

func lockFile(t *testing.T, path string, how int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_CREATE, 0o644)
	rigtest.Check(t, err)
	t.Cleanup(func() { file.Close() })
	rigtest.Check(t, unix.Flock(int(file.Fd()), how))
	return file
}

// locked reports whether /proc/locks has a holder, or a waiter, for path.
func locked(path string, waiter bool) bool {
	info, err := os.Stat(path)
	locks, _ := os.ReadFile("/proc/locks")
	if err != nil {
		return false
	}
	stat := info.Sys().(*syscall.Stat_t)
	id := fmt.Sprintf(" %02x:%02x:%d ", unix.Major(stat.Dev), unix.Minor(stat.Dev), stat.Ino)
	for line := range strings.Lines(string(locks)) {
		if strings.Contains(line, id) && strings.Contains(line, "->") == waiter {
			return true
		}
	}
	return false
}

// Cargo resolves a stale lockfile, which checks out the git dependency, lets go
// of its cache lock, and only then writes the lockfile. A shared flock on the
// lockfile stops the real cargo exactly there.
func TestStaleLockfileGap(t *testing.T) {
	w := newWorld(t, 1, 1)
	worker := w.worker(t, 0, rig.ModeCheck)
	crate := rigtest.Crate(t, w.up, rig.Package{Name: "stale", Deps: w.deps, Lockfile: rig.StaleLock})
	cacheLock, lockfile := filepath.Join(w.ws.CargoHome(), ".package-cache"), filepath.Join(worker.SourceDir(), "Cargo.lock")

	gate := lockFile(t, cacheLock, unix.LOCK_EX)
	prepared := make(chan rig.Result, 1)
	go func() { prepared <- worker.Prepare(t.Context(), crate) }()
	rigtest.Eventually(t, "cargo to start its fetch", func() bool { return locked(cacheLock, true) })
	pause := lockFile(t, lockfile, unix.LOCK_SH)
	gate.Close()
	rigtest.Eventually(t, "cargo to reach the gap", func() bool { return locked(lockfile, true) })
	if locked(cacheLock, false) {
		t.Fatal("cargo holds its lock while it writes the lockfile, so there is no gap to test")
	}

	// A cargo that stays in the gap costs the pass its turn at cargo-home.
	pruner := New(w.ws.Dir, time.Hour)
	if pass := everything(t, pruner); len(pass.actions) > 0 || !pass.keptFor("still at work") {
		t.Errorf("in the gap, the pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
	// One that leaves it is waited for, and its new lockfile is honoured.
	go func() {
		_ = rig.Poll(t.Context(), func() bool { return locked(cacheLock, false) })
		pause.Close()
	}()
	if pass := everything(t, pruner); pass.order("dep0") >= 0 {
		t.Errorf("after the gap, the pass did %+v", pass.actions)
	}
	rigtest.Check(t, (<-prepared).Err())
	rigtest.Check(t, worker.Build(t.Context()).Err())
}

func TestRepairCuresWhatAFullDiskLeft(t *testing.T) {
	w := newWorld(t, 4, 1)
	worker := w.worker(t, 0, rig.ModeCheck)
	crate := rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps})
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
	one := func(pattern string) string {
		matches, _ := filepath.Glob(w.ws.Path(pattern))
		if len(matches) != 1 {
			t.Fatalf("%s matches %v", pattern, matches)
		}
		return matches[0]
	}
	whole := one(rustwide.RegistryFiles + "/*/dep3-*")
	rigtest.Check(t, errors.Join(
		os.Truncate(one(rustwide.RegistryFiles+"/*/dep1-*"), 4096), os.RemoveAll(one(rustwide.RegistrySources+"/*/dep1-*")),
		os.RemoveAll(one(rustwide.RegistrySources+"/*/dep3-*")), os.Remove(one(rustwide.GitCheckouts+"/dep2-*/*/"+okFile)),
	))
	pruner := New(w.ws.Dir, time.Hour)
	dry := newPass(pruner)
	dry.All, dry.DryRun = true, true
	if dry.run(t, pruner); max(dry.order("dep1"), dry.order("dep2")) != 1 {
		t.Errorf("the damaged entries would not go first: %+v", dry.actions)
	}

	if worker.Run(t.Context(), crate).OK() {
		t.Fatal("a truncated file did not fail the job")
	}
	// The failed attempt's source is still there, and lists the file.
	pass := newPass(pruner)
	rigtest.Check(t, pruner.Repair(t.Context(), &pass.Pass, false))
	if pass.order("dep1-1.0.0.crate") < 0 || !rig.Exists(whole) {
		t.Errorf("the repair did %+v", pass.actions)
	}
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
}

// TestPruneInChild is the process that TestKilledPrunesLeaveNoHarm kills.
func TestPruneInChild(t *testing.T) {
	dir := os.Getenv("PRUNE_WORKSPACE")
	if dir == "" {
		dir = rigtest.Workspace(t, nil).Dir
	}
	fmt.Println("start")
	everything(t, New(dir, time.Hour))
	if left, _ := filepath.Glob(filepath.Join(dir, prune.Folder, prune.TrashFolder, "*")); len(left) > 0 {
		t.Errorf("the trash still holds %v", left)
	}
}

func TestKilledPrunesLeaveNoHarm(t *testing.T) {
	w, random := newWorld(t, 4, 150), rand.New(rand.NewPCG(3, 4))
	worker := w.worker(t, 0, rig.ModeCheck)
	crate := rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps})
	// pruneFor returns how long the prune lasted, and whether it was cut off.
	pruneFor := func(limit time.Duration) (time.Duration, bool) {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestPruneInChild$")
		child.Env = []string{"PRUNE_WORKSPACE=" + w.ws.Dir}
		out, err := child.StdoutPipe()
		rigtest.Check(t, err)
		rigtest.Check(t, child.Start())
		_, err = out.Read(make([]byte, 1))
		rigtest.Check(t, err)
		began := time.Now()
		defer time.AfterFunc(limit, func() { _ = child.Process.Kill() }).Stop()
		err = child.Wait()
		if child.ProcessState.Exited() {
			rigtest.Check(t, err)
		}
		return time.Since(began), err != nil
	}
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
	whole, _ := pruneFor(time.Minute)
	killed, midway := 0, 0
	for killed < *crashes {
		// Each job uses what the killed prune before it left.
		rigtest.Check(t, worker.Run(t.Context(), crate).Err())
		took, cut := pruneFor(time.Duration(random.Int64N(int64(whole))))
		if !cut {
			whole = took
			continue
		}
		killed, whole = killed+1, whole+whole/20
		if left, _ := filepath.Glob(w.ws.Path(prune.Folder, prune.TrashFolder, "*")); len(left) > 0 {
			midway++
		}
	}
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
	pruneFor(time.Minute)
	if t.Logf("%d of %d kills left entries in the trash", midway, killed); midway == 0 {
		t.Error("no kill fell in the middle of a removal")
	}
}

func TestCratersOwnPurgeIsOrdinary(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	for round := range 10 {
		for i := range 30 {
			rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: fmt.Sprint("repo", i), Size: 4096, Files: 5})
			rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: fmt.Sprintf("worker-%d-tc1", i), Size: 4096})
		}
		var purge sync.WaitGroup
		purge.Go(func() {
			time.Sleep(time.Duration(round) * time.Millisecond)
			// No pass can see this purge, which is its own process's. So it may put back a
			// target that the purge has just changed, as in the batch in which a real one begins.
			if err := ws.Purge(); err != nil && !errors.Is(err, syscall.ENOTEMPTY) {
				t.Errorf("the prune broke the purge: %v", err)
			}
		})
		everything(t, w)
		purge.Wait()
	}
}
