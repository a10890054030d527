package workspace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

func TestAllSparesWhatJobsNeedAndWhatIsNotCache(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	needed := []rig.Planted{
		rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "repo", Version: "1.0.0", Size: 4096}),
		rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "md-5", Version: "0.1.0-rc.1+build", Size: 4096}),
	}
	otherCommit := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "repo", Version: "2.0.0", Size: 4096})
	idle := []rig.Planted{
		rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "md-5", Version: "0.1.0", Size: 4096}),
		rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc2", Size: 4096}),
	}
	w := watching(t, New(ws.Dir, time.Minute))
	source := plantSource(t, ws, "worker-0-tc1", needed...)
	needed = append(needed, rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096}),
		rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: "under-test", Size: 4096, Age: day}))
	for _, path := range []string{"cargo-home/registry/index/x/file", "cargo-home/bin/cargo", "rustup-home/toolchains/x/file", "other/file"} {
		rigtest.Check(t, rig.WriteFile(ws.Path(path), 10))
		needed = append(needed, rig.Planted{Dir: ws.Path(path)})
	}
	// A job can last for hours: age is no proof that it is over.
	rigtest.Check(t, rig.Backdate(filepath.Dir(source), 30*day))

	everything(t, w)
	wantKept(t, append(needed, rig.Planted{Dir: source})...)
	wantGone(t, append(idle, rig.Planted{Dir: otherCommit.Dir})...)
}

func TestOnlyAWorkspaceIsPruned(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "builds/x/target/file")
	rigtest.Check(t, rig.WriteFile(file, 10))
	w := New(dir, 0)
	pass := newPass(w)
	pass.All = true
	if err := w.Prune(t.Context(), &pass.Pass); !errors.Is(err, rustwide.ErrNotWorkspace) || !rig.Exists(file) {
		t.Errorf("got %v", err)
	}
}

func TestLinksAndMountsLeadNowhere(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	rigtest.Check(t, rig.WriteFile(disk.Path("outside/target/precious"), 10))
	mounted := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096})
	rigtest.Check(t, os.Mkdir(filepath.Join(mounted.Dir, "m"), 0o755))
	rigtest.Check(t, unix.Mount(disk.Path("outside"), filepath.Join(mounted.Dir, "m"), "", unix.MS_BIND, ""))
	for _, link := range []string{"builds/worker-1-tc1", "builds/worker-2-tc1/target", rustwide.GitCheckouts + "/a-1", rustwide.GitDBs + "/a-1", rustwide.RegistrySources, ".crater-sidecar/trash"} {
		rigtest.Check(t, errors.Join(os.MkdirAll(filepath.Dir(ws.Path(link)), 0o755), os.RemoveAll(ws.Path(link)), os.Symlink(disk.Path("outside"), ws.Path(link))))
	}
	plain := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "plain", Size: 4096})
	before := listing(t, disk.Path("outside"))
	if pass := everything(t, New(ws.Dir, 0)); !pass.keptFor("mounted inside") || listing(t, disk.Path("outside")) != before {
		t.Errorf("the prune reached outside, or did not say what it kept: %+v", pass.Kept)
	}
	wantKept(t, mounted)
	wantGone(t, plain)
}

func TestLockfileVersions(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	const packages = "[[%[1]s]]\nname = \"dep\"\nversion = \"1.0.0\"\nsource = \"git+https://example.org/Org/Repo.git?branch=a%%2Fb#" + commit + "\"\n" +
		"[[%[1]s]]\nname = \"sha-1\"\nversion = \"0.9.0\"\nsource = \"sparse+https://example.org/\"\n"
	const own = "name = \"own\"\nversion = \"0.1.0\"\n"
	for name, text := range map[string]string{
		"version 1":      "[root]\n" + own + fmt.Sprintf(packages, "package") + "[metadata]\n\"checksum a 1 (x)\" = \"y\"\n",
		"version 4":      "version = 4\n" + fmt.Sprintf(packages, "package"),
		"unused patches": "version = 3\n[[package]]\n" + own + fmt.Sprintf(packages, "patch.unused"),
		"from Windows":   "\ufeff" + strings.ReplaceAll(fmt.Sprintf(packages, "package"), "\n", "\r\n"),
	} {
		lock, err := parseLockfile([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, e := range []entry{
			{kind: gitCheckout{}, name: commit[:7]}, {kind: gitCheckout{}, name: commit[:12]}, {kind: gitDB{}, name: "repo-0a1b"},
			{kind: registrySource{}, name: "sha-1-0.9.0"}, {kind: crateFile{}, name: "sha-1-0.9.0.crate"},
		} {
			if e.kind.pinned(nil, &e, pins{locks: []*lockfile{lock}}) != inLockfile {
				t.Errorf("%s does not pin %s", name, e.name)
			}
		}
	}
}

func FuzzParseLockfile(f *testing.F) {
	f.Add([]byte("version = 3\n[[package]]\nname = \"a\"\nversion = \"1\"\nsource = \"git+x?y#z\"\n"))
	f.Add([]byte("a = " + strings.Repeat("[", 100_000)))
	f.Fuzz(func(t *testing.T, text []byte) {
		if lock, err := parseLockfile(text); (lock == nil) == (err == nil) {
			t.Errorf("got %v and %v", lock, err)
		}
	})
}

// occupy runs a process in a folder until the test ends, or stop is called.
func occupy(t *testing.T, dir string) (stop func()) {
	t.Helper()
	cmd := exec.Command("sleep", "600")
	cmd.Dir = dir
	rigtest.Check(t, cmd.Start())
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestBadLockfileExposesNothingAndDoesNotStopPruningForGood(t *testing.T) {
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o644) }
	}
	for name, spoil := range map[string]func(path string) error{
		"a pipe":             func(path string) error { return unix.Mkfifo(path, 0o644) },
		"a link to a device": func(path string) error { return os.Symlink("/dev/zero", path) },
		"a broken link":      func(path string) error { return os.Symlink("nowhere", path) },
		"a folder":           func(path string) error { return os.Mkdir(path, 0o755) },
		"huge":               func(path string) error { return errors.Join(write("")(path), os.Truncate(path, 64*rig.GiB)) },
		"malformed":          write("[[package]\nname"),
		"empty":              write(""),
		"elsewhere": func(path string) error {
			return write("[package]\nworkspace = \"inner\"\n")(filepath.Join(filepath.Dir(path), "Cargo.toml"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ws := rigtest.Workspace(t, nil)
			w := New(ws.Dir, time.Hour)
			dep := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "dep", Size: 4096})
			idle := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 4096})
			source := plantSource(t, ws, "worker-0-tc1", dep)
			rigtest.Check(t, os.Remove(filepath.Join(source, "Cargo.lock")))
			rigtest.Check(t, spoil(filepath.Join(source, "Cargo.lock")))
			if !everything(t, w).keptFor("worker-0-tc1 cannot be read") {
				t.Error("the pass does not name the job")
			}
			wantKept(t, dep)
			wantGone(t, idle)

			old := time.Now().Add(-day)
			rigtest.Check(t, os.Chtimes(source, old, old))
			stop := occupy(t, source)
			everything(t, w)
			wantKept(t, dep)

			stop()
			everything(t, w)
			wantGone(t, dep)
		})
	}
}

func TestSourceGoesOnlyWhenProvenDead(t *testing.T) {
	const slot = "worker-0-tc1"
	later := time.Now().Add(time.Hour)
	for name, prove := range map[string]func(*testing.T, *rig.Workspace, *Workspace){
		"the agent restarted": func(_ *testing.T, _ *rig.Workspace, w *Workspace) { w.Log.SetAgentStart(later) },
		"the other toolchain began": func(t *testing.T, ws *rig.Workspace, _ *Workspace) {
			time.Sleep(20 * time.Millisecond) // a tick of the file clock
			plantSource(t, ws, "worker-0-tc2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			ws := rigtest.Workspace(t, nil)
			w := New(ws.Dir, time.Minute)
			dep := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "dep", Size: 4096})
			target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: slot, Size: 4096})
			watching(t, w)
			source := rig.Planted{Dir: plantSource(t, ws, slot, dep)}
			rigtest.Check(t, rig.Backdate(source.Dir, time.Hour))
			// A log that lags announces a job after its source was made.
			w.Log.SetWorkers([]crater.Worker{{Name: "worker-0", Crate: "next-1.0.0", Since: later}})
			everything(t, w)
			wantKept(t, source, dep, target)

			prove(t, ws, w)
			stop := occupy(t, source.Dir)
			everything(t, w)
			wantKept(t, source, dep, target)

			stop()
			t.Logf("kept: %+v", everything(t, w).Kept)
			wantGone(t, source, dep, target)
		})
	}
}

func TestYoungSourceGoesOnceItsWorkerIsSeenElsewhere(t *testing.T) {
	ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{}))
	w := New(ws.Dir, time.Hour)
	failed := rig.Planted{Dir: plantSource(t, ws, "worker-0-tc1")}
	time.Sleep(20 * time.Millisecond) // a tick of the file clock
	live := rig.Planted{Dir: plantSource(t, ws, "worker-0-tc2")}
	everything(t, w)
	wantKept(t, failed, live)
	occupy(t, live.Dir)
	everything(t, w)
	wantGone(t, failed)
	wantKept(t, live)
}

func TestCrateCacheGoesOnlyOnEvidence(t *testing.T) {
	ws := rigtest.Workspace(t, nil)
	w := New(ws.Dir, time.Hour)
	plant := func(name string) rig.Planted {
		return rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: name, Size: 4096, Age: day})
	}
	repo := func(name string) rig.Planted {
		dir := ws.Path("cache/git-repos/https%3A%2F%2Fgithub.com%2FOrg%2F" + name)
		rigtest.Check(t, rig.WriteFile(filepath.Join(dir, "HEAD"), 10))
		return rig.Planted{Dir: dir}
	}
	finished, current, unseen, finishedRepo, currentRepo := plant("finished"), plant("current"), plant("unseen"), repo("old"), repo("new")
	everything(t, w)
	wantKept(t, finished, current, unseen, finishedRepo, currentRepo)

	since := time.Now().Add(-time.Minute)
	workers := []crater.Worker{
		{Name: "worker-0", Crate: "current-1.0.0", Since: since},
		{Name: "worker-1", Crate: "Org/new/" + strings.Repeat("a", 40), Since: since},
	}
	w.Log.Finished([]string{"finished-1.0.0", "Org/old", "Org/new"})
	w.Log.SetWorkers(workers)
	everything(t, w)
	wantGone(t, finished, finishedRepo)
	wantKept(t, current, unseen, currentRepo)

	// Once every worker is seen at work on the crate that the log shows, no other is in use.
	attempt := func(slot, file, text string) string {
		source := plantSource(t, ws, slot)
		rigtest.Check(t, errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(source, file)), 0o755), os.WriteFile(filepath.Join(source, file), []byte(text), 0o644)))
		return source
	}
	const manifest = "[package]\nname = \"%s\"\nversion = \"1.0.0\"\n"
	occupy(t, attempt("worker-1-tc2", ".git/config", "[remote \"origin\"]\n\turl = "+currentRepo.Dir+"\n"))
	stop := occupy(t, attempt("worker-0-tc1", "Cargo.toml", fmt.Sprintf(manifest, "ahead-of-the-log")))
	ahead := plant("ahead-of-the-log")
	next := plant("next")
	w.Log.Finished([]string{"ahead-of-the-log-1.0.0", "next-1.0.0"}) // in an earlier experiment
	everything(t, w)
	wantKept(t, unseen, ahead, next)

	stop()
	everything(t, w)
	wantKept(t, unseen, ahead)
	source := attempt("worker-0-tc1", "Cargo.toml", fmt.Sprintf(manifest, "current"))
	everything(t, w)
	wantKept(t, unseen)

	occupy(t, source)
	everything(t, w)
	wantGone(t, unseen)
	wantKept(t, current, currentRepo)
}

func TestInPlaceDeletionTakesTheMarkerFirstAndNoTarget(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	dep := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "dep", Size: 4096})
	built := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096})
	inPlace := func(e *entry, path string) error {
		dir, err := tree.Open(filepath.Dir(path))
		rigtest.Check(t, err)
		defer dir.Close()
		e.name = filepath.Base(path)
		_, err = deleteInPlace(stoppedContext(), dir, e, unix.ENOSPC)
		return err
	}
	if err := inPlace(&entry{kind: target{}}, built.Dir); !errors.Is(err, unix.ENOSPC) || !built.Present() {
		t.Errorf("a target was deleted in place: %v", err)
	}
	repo := ws.Path(rustwide.GitRepos, "named-like-a.crate")
	rigtest.Check(t, rig.WriteFile(filepath.Join(repo, "HEAD"), 10))
	if err := inPlace(&entry{kind: crateCache{}, dir: rustwide.GitRepos}, repo); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a repository was deleted in place: %v", err)
	}
	// The deletion is cut off at once, as by a crash.
	if err := inPlace(&entry{kind: gitCheckout{}}, dep.Dir); err == nil || !rig.Exists(dep.Dir) || rig.Exists(filepath.Join(dep.Dir, okFile)) {
		t.Errorf("want a checkout without its marker, got error %v", err)
	}
}
