package rig_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// dependencies returns a registry crate with one of its own, and a repository
// with a submodule.
func dependencies(t *testing.T, up *rig.Upstream) []rig.Crate {
	leaf := rigtest.Crate(t, up, rig.Package{Name: "leaf", Size: 10 * rig.KiB})
	vendored := rigtest.Repo(t, up, rig.Package{Name: "vendored", Size: rig.MiB})
	return []rig.Crate{
		rigtest.Crate(t, up, rig.Package{Name: "a-lib", Deps: []rig.Crate{leaf}}),
		rigtest.Repo(t, up, rig.Package{Name: "big-sys", Submodules: []rig.Crate{vendored}}),
	}
}

func TestEverySandboxTellsGoodCratesFromBad(t *testing.T) {
	up := rigtest.Upstream(t)
	deps := dependencies(t, up)
	const confined = `assert!(std::fs::write(format!("{}/x", env!("CARGO_HOME")), "").is_err());`
	good := rigtest.Repo(t, up, rig.Package{Name: "good", Deps: deps, Test: confined})
	broken := rigtest.Crate(t, up, rig.Package{Name: "broken", Flaw: rig.CompileError})
	failing := rigtest.Crate(t, up, rig.Package{Name: "failing", Flaw: rig.FailingTest})
	hog := rigtest.Crate(t, up, rig.Package{Name: "hog", Flaw: rig.MemoryHog})

	for name, kind := range map[string]rig.Sandbox{"namespace": rig.SandboxNamespace, "docker": rig.SandboxDocker, "exec": rig.SandboxDockerExec} {
		t.Run(name, func(t *testing.T) {
			o := rig.WorkerOptions{Workspace: rigtest.Workspace(t, nil), Upstream: up, Mode: rig.ModeTest, Sandbox: kind}
			if kind != rig.SandboxNamespace {
				o.Engine = rigtest.Engine(t, rig.EngineOptions{})
			}
			w := rigtest.Worker(t, o)
			rigtest.Check(t, w.Run(t.Context(), good).Err())
			if r := w.Run(t.Context(), broken); r.Failed != rig.StageBuild || r.ExitCode != 101 || !strings.Contains(r.Output, "[INFO] [stdout] error[E0308]") {
				t.Errorf("compile error: %v", r.Err())
			}
			if r := w.Run(t.Context(), failing); r.Failed != rig.StageTest {
				t.Errorf("failing test: %v", r.Err())
			}
			if rig.Exists(w.SourceDir()) {
				t.Error("a failed test left its source")
			}
			if o.Engine == nil {
				return
			}
			if r := w.Run(t.Context(), hog); !strings.Contains(r.Output, "SIGKILL") {
				t.Errorf("memory hog: %v", r.Err())
			}
			if left := rigtest.Docker(t, o.Engine, "ps", "-aq"); left != "" {
				t.Errorf("containers are left: %s", left)
			}
		})
	}
}

func TestEveryLockfileEndsUpTheSame(t *testing.T) {
	up, ws := rigtest.Upstream(t), rigtest.Workspace(t, nil)
	deps := dependencies(t, up)
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: ws, Upstream: up, Sandbox: rig.SandboxNone})
	for state, wantLocking := range map[rig.Lockfile]bool{rig.FreshLock: false, rig.StaleLock: true, rig.NoLock: true} {
		r := w.Prepare(t.Context(), rigtest.Repo(t, up, rig.Package{Name: "app", Deps: deps, Lockfile: state}))
		rigtest.Check(t, r.Err())
		lock, err := os.ReadFile(filepath.Join(w.SourceDir(), "Cargo.lock"))
		rigtest.Check(t, err)
		if !strings.Contains(string(lock), deps[1].Commit) || strings.Contains(r.Output, "Locking") != wantLocking {
			t.Errorf("lockfile state %d:\n%s\n%s", state, r.Output, lock)
		}
		rigtest.Check(t, w.Build(t.Context()).Err())
	}
}

func TestPurgeBreaksAPreparedJobAndCostsTraffic(t *testing.T) {
	up, ws := rigtest.Upstream(t), rigtest.Workspace(t, nil)
	app := rigtest.Crate(t, up, rig.Package{Name: "app", Deps: dependencies(t, up)})
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: ws, Upstream: up})
	rigtest.Check(t, w.Prepare(t.Context(), app).Err())
	if got := up.Traffic(); got.Bytes < rig.MiB || got.Again != 0 {
		t.Errorf("first fetch: %+v", got)
	}
	rigtest.Check(t, os.RemoveAll(ws.Path("cargo-home/git/checkouts")))
	if r := w.Build(t.Context()); r.Failed != rig.StageBuild {
		t.Errorf("build without its checkout failed at %q", r.Failed)
	}
	rigtest.Check(t, ws.Purge())
	rigtest.Check(t, w.Run(t.Context(), app).Err())
	if got := up.Traffic(); got.Again < rig.MiB {
		t.Errorf("second fetch: %+v", got)
	}
}

func TestFullDiskIsRetriedAndLeavesTheSource(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 16 * rig.MiB})
	up, ws := rigtest.Upstream(t), rigtest.Workspace(t, disk)
	huge := rigtest.Repo(t, up, rig.Package{Name: "huge", Size: 4 * rig.MiB})
	app := rigtest.Crate(t, up, rig.Package{Name: "app", Deps: []rig.Crate{huge}})
	var stream rig.Buffer
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: ws, Upstream: up, Stream: &stream, Mode: rig.ModeCheck})
	rigtest.Check(t, disk.FillTo(0.8))

	results := w.Process(t.Context(), app)
	for i, attempts := range []int{1, 5} {
		if r := results[i]; r.Failed != rig.StageFetch || r.Attempts != attempts {
			t.Errorf("toolchain %d, %d attempts: %v", i+1, r.Attempts, r.Err())
		}
	}
	if !rig.Exists(w.SourceDir()) {
		t.Error("the source is gone")
	}
	for _, want := range []string{"INFO  crater::runner::worker] worker-0 processing crate app-1.0.0", "[5/5]", "No space left on device", "/workspace/cargo-home"} {
		if !strings.Contains(stream.String(), want) {
			t.Errorf("the stream lacks %q:\n%s", want, &stream)
		}
	}
}
