package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

func (w world) matches(t *testing.T, pattern string) []string {
	t.Helper()
	matches, _ := filepath.Glob(w.ws.Path(pattern))
	if len(matches) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return matches
}

// zero leaves a file as a crash does: of its old length, and all NULs.
func zero(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(path, 0o644), os.Truncate(path, 0), os.Truncate(path, info.Size()))
}

func repair(t *testing.T, w *Workspace, afresh bool) *done {
	t.Helper()
	pass := newPass(w)
	rigtest.Check(t, w.Repair(t.Context(), &pass.Pass, afresh))
	return pass
}

func TestRepairCuresDamageThatFailsEveryLaterJob(t *testing.T) {
	const checkout, db = rustwide.GitCheckouts + "/dep2-*/*", rustwide.GitDBs + "/dep2-*"
	for name, c := range map[string]struct {
		file   string
		damage func(string) error
		// gone is removed too, so that the job needs the damaged file.
		gone string
	}{
		"a download that was cut short": {file: "cache/cratesio-sources/job/*", damage: func(path string) error { return os.Truncate(path, 100) }},
		"an empty download":             {file: "cache/cratesio-sources/job/*", damage: func(path string) error { return os.Truncate(path, 0) }},
		"a checkout's manifest":         {file: checkout + "/Cargo.toml", damage: zero},
		"an unpacked crate's manifest":  {file: rustwide.RegistrySources + "/*/dep1-*/Cargo.toml", damage: zero},
		"a database's HEAD":             {file: db + "/HEAD", damage: zero, gone: checkout},
		"a library in a target":         {file: "builds/*/target/debug/deps/libdep1-*.r*", damage: zero},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 3, 1)
			worker, pruner := w.worker(t, 0, rig.ModeCheck), New(w.ws.Dir, time.Hour)
			crate := rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps})
			rigtest.Check(t, worker.Run(t.Context(), crate).Err())
			if pass := repair(t, pruner, true); len(pass.actions) > 0 {
				t.Fatalf("with nothing damaged, the repair did %+v", pass.actions)
			}
			damaged := w.matches(t, c.file)
			for _, path := range damaged {
				rigtest.Check(t, c.damage(path))
			}
			if c.gone != "" {
				rigtest.Check(t, os.RemoveAll(w.matches(t, c.gone)[0]))
			}
			if worker.Run(t.Context(), crate).OK() {
				t.Fatal("the damage did not fail the job")
			}
			// The worker's next crate takes the place of any source that the failure left.
			rigtest.Check(t, worker.Run(t.Context(), rigtest.Crate(t, w.up, rig.Package{Name: "other"})).Err())
			if pass := repair(t, pruner, true); rig.Exists(damaged[0]) || pruner.DamageLeft() {
				t.Fatalf("the repair did %+v, and kept %+v", pass.actions, pass.Kept)
			}
			rigtest.Check(t, worker.Run(t.Context(), crate).Err())
		})
	}
}

func TestRepairWaitsForTheJobThatUsesADamagedEntry(t *testing.T) {
	w := newWorld(t, 3, 1)
	worker, pruner := w.worker(t, 0, rig.ModeCheck), New(w.ws.Dir, time.Hour)
	crate := rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps})
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
	rigtest.Check(t, worker.Prepare(t.Context(), crate).Err())
	damaged := []string{w.matches(t, rustwide.GitCheckouts+"/dep2-*/*/.git/HEAD")[0], w.matches(t, "builds/*/target/debug/deps/libjob-*.rmeta")[0]}
	rigtest.Check(t, errors.Join(zero(damaged[0]), os.WriteFile(damaged[1], make([]byte, 100), 0o644)))

	if pass := repair(t, pruner, true); len(pass.actions) > 0 || !pruner.DamageLeft() {
		t.Fatalf("beside the job, the repair did %+v", pass.actions)
	}
	if worker.Build(t.Context()).OK() {
		t.Fatal("the damage did not fail the job")
	}
	if pass := repair(t, pruner, false); rig.Exists(damaged[0]) || pruner.DamageLeft() {
		t.Errorf("after the job, the repair did %+v", pass.actions)
	}
}

func TestRepairLeavesADownloadThatIsBeingWritten(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	path := ws.Path("cache/cratesio-sources/job/job-1.0.0.crate")
	rigtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.Create(path)
	rigtest.Check(t, err)
	defer file.Close()
	_, err = file.WriteString("\x1f\x8b\x08")
	rigtest.Check(t, err)
	pruner := New(ws.Dir, time.Hour)
	if repair(t, pruner, false); !rig.Exists(path) {
		t.Fatal("it went while it was open")
	}
	rigtest.Check(t, file.Close())
	if pass := repair(t, pruner, false); rig.Exists(path) {
		t.Errorf("it stayed: %+v", pass.Kept)
	}
}

func TestRepairLeavesWhatOnlyLooksDamaged(t *testing.T) {
	w := newWorld(t, 3, 1)
	worker := w.worker(t, 0, rig.ModeCheck)
	crate := rigtest.Crate(t, w.up, rig.Package{Name: "job", Deps: w.deps})
	rigtest.Check(t, worker.Run(t.Context(), crate).Err())
	tests := w.matches(t, rustwide.GitCheckouts+"/dep2-*/*")[0] + "/tests"
	rigtest.Check(t, errors.Join(
		os.Mkdir(tests, 0o755), os.WriteFile(tests+"/nul.rs", []byte{0}, 0o644),
		os.WriteFile(w.matches(t, "builds/*/target/debug/deps")[0]+"/killed.rcgu.o", nil, 0o644),
	))
	if pass := repair(t, New(w.ws.Dir, time.Hour), true); len(pass.actions) > 0 {
		t.Errorf("the repair did %+v", pass.actions)
	}

	// Tar stops before gzip's trailer, so this job's second toolchain still needs the file.
	rigtest.Check(t, worker.Prepare(t.Context(), crate).Err())
	download := w.matches(t, "cache/cratesio-sources/job/*")[0]
	info, err := os.Stat(download)
	rigtest.Check(t, err)
	rigtest.Check(t, os.Truncate(download, info.Size()-4))
	if repair(t, New(w.ws.Dir, time.Hour), true); !rig.Exists(download) {
		t.Error("a live job's download was removed")
	}
}

func TestRepairKnowsCargosNewLayout(t *testing.T) {
	const unit = "debug/build/dep/0123456789abcdef/"
	healthy := map[string]string{
		unit + "fingerprint/lib-dep": "1", unit + "out/libdep-0123456789abcdef.rlib": "!<arch>\n", unit + "out/libdep-0123456789abcdef.rmeta": "",
		"debug/build/dep/1/fingerprint/x": "1", "debug/build/dep/1/out/build_script_build": "\x7fELF",
		// A build script may write anything.
		"debug/build/dep/2/fingerprint/x": "1", "debug/build/dep/2/run/stdout": "", "debug/build/dep/2/out/stub.so": "",
	}
	for damaged, damage := range map[string]func(string) error{
		"": nil, unit + "out/libdep-0123456789abcdef.rlib": zero, "debug/build/dep/1/out/build_script_build": zero, "debug/build/dep/2/out": os.RemoveAll,
	} {
		ws := rigtest.Workspace(t, nil)
		target := ws.Path("builds/worker-0-tc1/target")
		for name, text := range healthy {
			rigtest.Check(t, errors.Join(os.MkdirAll(filepath.Dir(target+"/"+name), 0o755), os.WriteFile(target+"/"+name, []byte(text), 0o644)))
		}
		if damage != nil {
			rigtest.Check(t, damage(target+"/"+damaged))
		}
		if pass := repair(t, New(ws.Dir, time.Hour), true); rig.Exists(target) != (damage == nil) {
			t.Errorf("with %q damaged, the repair did %+v", damaged, pass.actions)
		}
	}
}

func TestRecentFilesOfRustupsStay(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	old, recent, toolchain := ws.Path("rustup-home/tmp/old/lib"), ws.Path("rustup-home/tmp/recent"), ws.ToolchainDir(1)+"/bin/rustc"
	rigtest.Check(t, errors.Join(rig.WriteFile(old, 4096), rig.WriteFile(toolchain, 4096), rig.Backdate(ws.Path("rustup-home"), 2*time.Hour), rig.WriteFile(recent, 4096)))
	if pass := everything(t, New(ws.Dir, time.Hour)); rig.Exists(old) || !rig.Exists(recent) || !rig.Exists(toolchain) {
		t.Errorf("the pass did %+v", pass.actions)
	}
}
