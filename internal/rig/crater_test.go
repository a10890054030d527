package rig_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func wantIn(t *testing.T, log string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %q:\n%s", want, log)
		}
	}
}

// commands lists the verbs of the commands in a job's log.
func commands(log string) string {
	var verbs []string
	verb := regexp.MustCompile(`"(docker" "\w+|clone|rev-parse|metadata|generate-lockfile|fetch|check)"`)
	for _, match := range verb.FindAllStringSubmatch(log, -1) {
		verbs = append(verbs, strings.TrimPrefix(match[1], `docker" "`))
	}
	return strings.Join(verbs, " ")
}

// The orders are those in the logs of crater's runner on rustwide 0.22 and 0.25.
func TestAWorkerLikeCraterRunsItsCommandsInsideTheAgent(t *testing.T) {
	rigtest.Need(t, "nsenter")
	up, ws, engine := rigtest.Upstream(t), rigtest.Workspace(t, nil), rigtest.Engine(t, rig.EngineOptions{})
	agent := rigtest.Agent(t, engine, rig.AgentOptions{Workspace: ws.Dir, Tools: true})
	o := rig.WorkerOptions{Workspace: ws, Upstream: up, Engine: engine, Mode: rig.ModeCheck, LikeCrater: true, Agent: agent}
	app := rigtest.Repo(t, up, rig.Package{Name: "app", Deps: dependencies(t, up)})

	for sandbox, want := range map[rig.Sandbox]string{
		rig.SandboxDocker:     "rev-parse clone metadata fetch create metadata start inspect rm create check start inspect rm",
		rig.SandboxDockerExec: "rev-parse clone metadata fetch create start inspect exec metadata inspect exec check inspect rm",
	} {
		o.Sandbox = sandbox
		r := rigtest.Worker(t, o).Run(t.Context(), app)
		if got := commands(r.Output); !strings.HasSuffix(got, want) || r.Recorded != rig.RecordedPass {
			t.Errorf("recorded %s after %q, want %q:\n%s", r.Recorded, got, want, r.Output)
		}
	}

	w := rigtest.Worker(t, o)
	rigtest.Check(t, w.Prepare(t.Context(), app).Err())
	// Git stores the path that it saw, which only the container has.
	config, err := os.ReadFile(w.SourceDir() + "/.git/config")
	rigtest.Check(t, err)
	wantIn(t, string(config), "url = /workspace/cache/")

	rigtest.Docker(t, engine, "rm", "--force", agent.Name)
	wantIn(t, w.Run(t.Context(), app).Output, "the agent's container is not running")
}

func TestBrokenCratesAreRetriedAndRecordedAsBroken(t *testing.T) {
	up := rigtest.Upstream(t)
	var stream rig.Buffer
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: rigtest.Workspace(t, nil), Upstream: up, Sandbox: rig.SandboxNone, LikeCrater: true, Stream: &stream})
	yanked := rigtest.Crate(t, up, rig.Package{Name: "yanked", Yanked: true})
	for _, c := range []struct {
		crate    rig.Package
		recorded rig.Recorded
		cause    string
	}{
		{rig.Package{Name: "old", Deps: []rig.Crate{yanked}, Lockfile: rig.NoLock}, rig.RecordedYanked, "the crate depends on yanked dependencies: \n    \n"},
		{rig.Package{Name: "bad", Flaw: rig.BadManifest}, rig.RecordedBadManifest, "invalid Cargo.toml syntax\n"},
	} {
		for i, r := range w.Process(t.Context(), rigtest.Crate(t, up, c.crate)) {
			if r.Recorded != c.recorded || r.Attempts != []int{1, 5}[i] {
				t.Errorf("%s is %s after %d attempts", r.Crate, r.Recorded, r.Attempts)
			}
			wantIn(t, r.Output, "\n\noverridden task result to "+string(c.recorded)+"\n\nCaused by:\n    "+c.cause)
		}
		wantIn(t, stream.String(), "ERROR crater::utils] caused by: overridden task result to "+string(c.recorded), "disabled backtrace")
	}
	if r := w.Run(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "typo", Flaw: rig.CompileError})); r.Recorded != "build-fail:compiler-error(E0308)" {
		t.Errorf("a type error is %s", r.Recorded)
	}
	// Rustwide does not keep git's stderr.
	missing := w.Run(t.Context(), rig.Crate{Name: "missing", URL: up.URL + "/rig/missing"})
	if !strings.HasSuffix(missing.Output, "Caused by:\n    command failed: exit status: 128\n    \n    \n") || missing.Recorded != "prepare-fail:unknown" {
		t.Errorf("%s:\n%s", missing.Recorded, missing.Output)
	}
}

func TestTimeoutsEndACommand(t *testing.T) {
	rigtest.Need(t, "cc")
	up, ws := rigtest.Upstream(t), rigtest.Workspace(t, nil)
	o := rig.WorkerOptions{Workspace: ws, Upstream: up, Sandbox: rig.SandboxNone, Mode: rig.ModeCheck, LikeCrater: true}

	o.Timeouts = rig.Timeouts{Total: 3 * time.Second}
	r := rigtest.Worker(t, o).Run(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "hang", Build: rig.Build{Duration: time.Hour}}))
	if wantIn(t, r.Output, "[ERROR] error running command: command timed out after 3 seconds"); r.Recorded != "build-fail:timeout" {
		t.Errorf("a build that hangs is %s", r.Recorded)
	}

	o.Timeouts = rig.Timeouts{Silence: 3 * time.Second}
	slow := rigtest.Crate(t, up, rig.Package{Name: "slow", Size: rig.MiB, Download: time.Hour})
	app, w := rigtest.Crate(t, up, rig.Package{Name: "app", Deps: []rig.Crate{slow}}), rigtest.Worker(t, o)
	done := make(chan rig.Result, 1)
	go func() { done <- w.Run(t.Context(), app) }()
	lock, err := os.Open(ws.Path("cargo-home/.package-cache"))
	rigtest.Check(t, err)
	defer lock.Close()
	rigtest.Eventually(t, "the download to keep cargo's lock", func() bool {
		return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || unix.Flock(int(lock.Fd()), unix.LOCK_UN) != nil
	})
	wantIn(t, (<-done).Output, "overridden task result to prepare-fail:timeout\n\nCaused by:\n    0: uncategorized prepare error\n    1: no output for 3 seconds\n")
}

func TestABuildTakesRealBlocksOfASparseDisk(t *testing.T) {
	rigtest.Need(t, "cc")
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 375 * rig.GiB, HostDefaults: true})
	up, ws := rigtest.Upstream(t), rigtest.Workspace(t, disk)
	_, err := ws.AllocateTarget(t.Context(), rig.Plant{Name: "worker-0-tc1", Size: 100 * rig.GiB, Files: 1500})
	rigtest.Check(t, err)
	rigtest.Plant(t, ws.AllocateRegistry, rig.Plant{Name: "cold", Size: 10 * rig.GiB})
	rigtest.Check(t, disk.DropCaches())
	w := rigtest.Worker(t, rig.WorkerOptions{Workspace: ws, Upstream: up, Mode: rig.ModeCheck})
	build := func(name string, size int64) rig.Result {
		return w.Run(t.Context(), rigtest.Crate(t, up, rig.Package{Name: name, Build: rig.Build{Bytes: size, Duration: time.Second}}))
	}

	rigtest.Check(t, build("fits", 50*rig.GiB).Err())
	if u := rigtest.Usage(t, disk); u.Used()/rig.GiB != 160 || (disk.RootRoom(u)-u.Free)/rig.GiB != 18 {
		t.Errorf("%+v, want 160 GiB used and 18 kept for root", u)
	}
	if r := build("too-big", 300*rig.GiB); r.Recorded != "build-fail:no-space" {
		t.Errorf("recorded %s:\n%s", r.Recorded, r.Output)
	}
	if room := disk.RootRoom(rigtest.Usage(t, disk)); room > rig.MiB {
		t.Errorf("root has %d bytes on a full disk", room)
	}
	var image unix.Stat_t
	rigtest.Check(t, unix.Stat(disk.Path("../image"), &image))
	if written := image.Blocks * 512; written > 256*rig.MiB {
		t.Errorf("the full disk takes %d MiB of the host's", written/rig.MiB)
	}
}

func TestAFailureToRemoveTheDocsReplacesTheResult(t *testing.T) {
	rigtest.Need(t, "cc")
	up := rigtest.Upstream(t)
	o := rig.WorkerOptions{Workspace: rigtest.Workspace(t, nil), Upstream: up, Sandbox: rig.SandboxNone, Mode: rig.ModeRustdoc, LikeCrater: true}
	w := rigtest.Worker(t, o)
	docs := w.TargetDir() + "/doc"
	if r := w.Run(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "fine"})); r.Recorded != rig.RecordedPass || rig.Exists(docs) {
		t.Errorf("recorded %s, or left its docs:\n%s", r.Recorded, r.Output)
	}

	o.Timeouts = rig.Timeouts{Total: 5 * time.Second}
	w, hang := rigtest.Worker(t, o), rigtest.Crate(t, up, rig.Package{Name: "hang", Build: rig.Build{Duration: time.Hour}})
	done := make(chan rig.Result, 1)
	go func() { done <- w.Run(t.Context(), hang) }()
	rigtest.Eventually(t, "cargo to make target/doc", func() bool { return os.Remove(docs) == nil })
	if r := <-done; r.Recorded != "build-fail:unknown" {
		t.Errorf("a time-out with no target/doc is %s", r.Recorded)
	}
}
