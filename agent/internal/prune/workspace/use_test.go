package workspace

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// beginAttempt makes a slot look as it does once cargo has compiled there.
func beginAttempt(t *testing.T, ws *rig.Workspace, slot string) (end func()) {
	t.Helper()
	time.Sleep(20 * time.Millisecond) // a tick of the file clock
	source := plantSource(t, ws, slot)
	rigtest.Check(t, rig.WriteFile(ws.Path(rustwide.Builds, slot, "target/.rustc_info.json"), 10))
	return func() { rigtest.Check(t, os.RemoveAll(source)) }
}

// withNoDaemon returns the pruner of a prune by hand that nobody answers.
func withNoDaemon(ws *rig.Workspace) *Workspace {
	w := New(ws.Dir, 0)
	w.DaemonUse = func(context.Context) (Use, error) { return Use{}, os.ErrNotExist }
	return w
}

func open(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	rigtest.Check(t, err)
	file.Close()
}

func plantPair(t *testing.T, ws *rig.Workspace, name string) []rig.Planted {
	t.Helper()
	p := rig.Plant{Name: name, Size: 4096, Age: day}
	return []rig.Planted{rigtest.Plant(t, ws.PlantRegistry, p), rigtest.Plant(t, ws.PlantGit, p)}
}

func TestWhatANestedCargoUsesStaysUntilItsCrateIsFinished(t *testing.T) {
	w := newWorld(t, 2, 1)
	rigtest.Check(t, w.worker(t, 0, rig.ModeCheck).Process(t.Context(), rigtest.Crate(t, w.up, rig.Package{Name: "warm", Deps: w.deps}))[1].Err())
	nested := t.TempDir()
	manifest := fmt.Sprintf("[package]\nname = \"nested\"\n[lib]\npath = \"/dev/null\"\n[dependencies]\ndep0 = { git = %q, rev = %q }\ndep1 = \"1\"\n", w.deps[0].URL, w.deps[0].Commit)
	rigtest.Check(t, os.WriteFile(filepath.Join(nested, "Cargo.toml"), []byte(manifest), 0o644))
	runNested := func(when string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c", `mount --bind -o ro "$CARGO_HOME" "$CARGO_HOME" && "$CARGO_HOME/bin/cargo" check --offline`)
		cmd.Dir, cmd.Env = nested, w.ws.CargoEnv()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", when, err, out)
		}
	}
	runNested("before any prune") // later runs have nothing to compile
	cold := plantPair(t, w.ws, "cold")
	pruner := watching(t, New(w.ws.Dir, 0))

	endOther := beginAttempt(t, w.ws, "worker-1-tc1")
	end := beginAttempt(t, w.ws, "worker-0-tc1")
	pruner.Observe()
	runNested("on the first toolchain")
	end()
	endOther()
	beginAttempt(t, w.ws, "worker-1-tc2")()
	everything(t, pruner)
	wantGone(t, cold...)
	for range 2 { // the second toolchain, and a retry
		end()
		everything(t, pruner)
		end = beginAttempt(t, w.ws, "worker-0-tc2")
		beginAttempt(t, w.ws, "worker-1-tc1")() // the other worker is never idle
		everything(t, pruner)
		beginAttempt(t, w.ws, "worker-1-tc2")()
	}
	runNested("at the crate's end")

	end()
	pruner.Observe()
	beginAttempt(t, w.ws, "worker-0-tc1")
	beginAttempt(t, w.ws, "worker-1-tc1")
	if pass := everything(t, pruner); pass.order("checkouts/dep0") < 0 || pass.order("db/dep0") < 0 || pass.order("dep1-1.0.0.crate") < 0 {
		t.Errorf("with both workers on their next crate, the pass kept %+v", pass.Kept)
	}
}

func TestAnIdleWorkerPinsNothing(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	used := plantPair(t, ws, "used")
	w := watching(t, New(ws.Dir, 0))
	beginAttempt(t, ws, "worker-0-tc1")()
	end := beginAttempt(t, ws, "worker-0-tc2")
	open(t, used[0].Store)
	everything(t, w)
	wantKept(t, used[0])
	end()
	rigtest.Eventually(t, "the entry to go", func() bool { return everything(t, w).order("used-1.0.0.crate") >= 0 })
}

func TestOurOwnScansAreNoUse(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	cold := append(plantPair(t, ws, "cold"), plantPair(t, ws, "packed")...)
	rigtest.Check(t, os.RemoveAll(cold[2].Dir)) // so its .crate file is read through
	w := watching(t, New(ws.Dir, 0))
	beginAttempt(t, ws, "worker-0-tc1")
	dry := newPass(w)
	dry.All, dry.DryRun = true, true
	dry.run(t, w)
	rigtest.Check(t, w.Repair(t.Context(), &newPass(w).Pass, true))
	listing(t, ws.Dir)
	everything(t, w)
	wantGone(t, cold...)
}

func TestWhatWasNotWatchedGoesOnlyFromAFullDisk(t *testing.T) {
	// Each case returns a pruner that may have missed an open by worker-0's crate.
	for name, miss := range map[string]func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace{
		"no daemon": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			beginAttempt(t, ws, "worker-0-tc1")
			return New(ws.Dir, 0)
		},
		"a start in mid-crate": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			beginAttempt(t, ws, "worker-0-tc1")()
			plantSource(t, ws, "worker-0-tc2")
			return watching(t, New(ws.Dir, 0))
		},
		"a start between toolchains": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			beginAttempt(t, ws, "worker-0-tc1")()
			w := watching(t, New(ws.Dir, 0))
			w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "job-1.0.0"}})
			return w
		},
		"a start in cargo's first run": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			plantSource(t, ws, "worker-0-tc1")
			rigtest.Check(t, os.Mkdir(ws.Path(rustwide.Builds, "worker-0-tc1/target"), 0o755))
			return watching(t, New(ws.Dir, 0))
		},
		"no daemon between toolchains": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			beginAttempt(t, ws, "worker-0-tc1")()
			return withNoDaemon(ws)
		},
		"no daemon, and the target pruned": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			beginAttempt(t, ws, "worker-0-tc1")()
			everything(t, withNoDaemon(ws))
			plant()
			return withNoDaemon(ws)
		},
		"folders made anew": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			w := watching(t, New(ws.Dir, 0))
			rigtest.Check(t, ws.Purge())
			beginAttempt(t, ws, "worker-0-tc1")
			plant()
			observe(w)
			return w
		},
		"an overflow": func(t *testing.T, ws *rig.Workspace, plant func()) *Workspace {
			plant()
			w := watching(t, New(ws.Dir, 0))
			beginAttempt(t, ws, "worker-0-tc1")
			text, _ := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
			limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
			rigtest.Check(t, err)
			files, _ := filepath.Glob(ws.Path(rustwide.RegistryFiles, "*/*"))
			w.opens.mu.Lock()
			defer w.opens.mu.Unlock()
			for i := range limit + 1 { // the kernel merges events that are alike
				open(t, []string{filepath.Dir(files[0]), filepath.Join(filepath.Dir(files[0]), "other")}[i%2])
			}
			return w
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := rigtest.Disk(t, rig.DiskOptions{})
			ws := rigtest.Workspace(t, disk)
			var cold []rig.Planted
			w := miss(t, ws, func() {
				cold = []rig.Planted{
					rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "cold", Size: 2 * rig.MiB, Age: day}),
					rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: 2 * rig.MiB, Age: day}),
				}
				rigtest.Check(t, rig.WriteFile(filepath.Join(filepath.Dir(cold[0].Store), "other"), 1))
			})
			rigtest.Check(t, disk.FillTo(0.8))
			if pass := everything(t, w); !pass.keptFor("no daemon has watched it") {
				t.Errorf("the pass kept %+v", pass.Kept)
			}
			wantKept(t, cold...)
			rigtest.Check(t, disk.Fill())
			toLowMark(t, w)
			wantGone(t, cold...)
		})
	}
}

func TestAFullDiskKeepsWhatWasSeenInUse(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	used, cold := plantPair(t, ws, "used")[0], plantPair(t, ws, "cold")
	beginAttempt(t, ws, "worker-0-tc1")
	w := watching(t, New(ws.Dir, 0))
	open(t, used.Store)
	rigtest.Check(t, disk.Fill())
	toLowMark(t, w)
	wantKept(t, used)
	wantGone(t, cold...)
}

func TestPruningResumesWithTheNextCrateAfterAStart(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	cold := plantPair(t, ws, "cold")
	end := beginAttempt(t, ws, "worker-0-tc1")
	w := watching(t, New(ws.Dir, 0))
	end()
	beginAttempt(t, ws, "worker-0-tc2")()
	beginAttempt(t, ws, "worker-0-tc1")
	everything(t, w)
	wantGone(t, cold...)
}

func TestALookThatFoundNoCrateForgetsNoLaterOpen(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	used := plantPair(t, ws, "used")[0]
	rigtest.Check(t, os.MkdirAll(ws.Path(rustwide.Builds, "worker-1-tc1"), 0o755))
	w := watching(t, New(ws.Dir, 0))
	var looking sync.WaitGroup
	w.Log.mu.Lock() // stalls the look once it has listed the slots
	looking.Go(w.Observe)
	time.Sleep(100 * time.Millisecond)
	beginAttempt(t, ws, "worker-0-tc1")
	open(t, used.Store)
	w.opens.drain()
	w.Log.mu.Unlock()
	looking.Wait()
	everything(t, w)
	wantKept(t, used)
}

func TestALookThatFailsForgetsNothing(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	used := plantPair(t, ws, "used")[0]
	w := watching(t, New(ws.Dir, 0))
	beginAttempt(t, ws, "worker-0-tc1")
	open(t, used.Store)
	builds := ws.Path(rustwide.Builds)
	rigtest.Check(t, os.Rename(builds, builds+".away"))
	rigtest.Check(t, rig.WriteFile(builds, 1))
	w.Observe()
	rigtest.Check(t, os.Remove(builds))
	rigtest.Check(t, os.Rename(builds+".away", builds))
	everything(t, w)
	wantKept(t, used)
}
