package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func fleetOf(t *testing.T, s *rig.Sidecar) archive.Summary {
	t.Helper()
	return decode[archive.Summary](t, []byte(run(t, s, "fleet", "--json")))
}

func hasCounted(jobs int) func(status.Status) bool {
	return func(s status.Status) bool { return len(s.Incidents) > 0 && s.Incidents[0].JobCount == jobs }
}

func TestAStopWithALongLogUnreadLosesNothingOrSaysSo(t *testing.T) {
	h := host{log: createLog(t)}
	// The ledger's size leaves room for about 3,000 records to wait.
	config := fmt.Sprintf("ledger.max_size = \"8MiB\"\narchive.url = %q", "file://"+t.TempDir())
	daemon := rigtest.Daemon(t, rig.SidecarOptions{Logs: []string{h.log.Name()}, Config: config})
	rigtest.Check(t, daemon.Stop())
	const jobs = 20_000
	h.failJobs(t, "a", jobs)
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Check(t, daemon.Stop())
	if s := fleetOf(t, daemon); s.Dropped > 0 || s.Ending == archive.Stopped && s.Failed != jobs {
		t.Fatalf("got %+v", s)
	}
	rigtest.Check(t, daemon.Start(t.Context()))
	awaitStatus(t, daemon, "the rest", func(s status.Status) bool { return len(s.Incidents) > 0 && s.Incidents[0].JobCount >= jobs })
	rigtest.Check(t, daemon.Stop())
	if s := fleetOf(t, daemon); s.Ending != archive.Stopped || s.Failed != jobs {
		t.Errorf("after another start, got %+v", s)
	}
}

func TestAStopThatCannotReachItsLogIsNotComplete(t *testing.T) {
	h := newDockerHost(t)
	h.startAgent(t)
	daemon := rigtest.Daemon(t, rig.SidecarOptions{Workspace: h.ws.Dir, Engine: h.engine, Config: fmt.Sprintf("archive.url = %q", "file://"+t.TempDir())})
	rigtest.Check(t, daemon.Stop())
	if s := fleetOf(t, daemon); s.Ending != archive.Stopped {
		t.Errorf("with all of the log read, got %+v", s)
	}
	h.engine.Stop()
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Check(t, daemon.Stop())
	wantText(t, run(t, daemon, "fleet"), " incomplete ", "1 host ended with some of the log unread")
}

// failInStream logs jobs that Docker has failed, as the agent does, and returns their crates.
func failInStream(t *testing.T, agent *rig.Agent, prefix string, n int) (crates []string) {
	t.Helper()
	for i := range n {
		crates = append(crates, fmt.Sprint(prefix, i))
		rigtest.Check(t, agent.Log(strings.NewReplacer("@", "[2026-03-01T10:00:00Z", "CRATE", crates[i]+"-1.0.0").Replace(
			`@ INFO  crater::runner::worker] worker-0 processing crate CRATE
@ INFO  crater::runner::worker] running task: check beta of crate CRATE
@ INFO  crater::runner::test] checking CRATE against beta for pr-1
@ INFO  rustwide::cmd] [stderr] Error response from daemon: the engine is broken
@ ERROR crater::runner::worker] task check beta of crate CRATE failed
@ INFO  crater::runner::worker] worker-0 processing crate idle-1.0.0`)))
	}
	return crates
}

// awaitLogged waits until the engine has written all that the agent has said.
func awaitLogged(t *testing.T, agent *rig.Agent, word string) {
	t.Helper()
	rigtest.Check(t, agent.Log(word))
	rigtest.Eventually(t, "the line "+word, func() bool {
		text, _ := os.ReadFile(agent.LogPath())
		return strings.Contains(string(text), word)
	})
}

func TestATrimLosesNoJob(t *testing.T) {
	h := newDockerHost(t)
	agent := h.startAgent(t)
	daemon := rigtest.Daemon(t, rig.SidecarOptions{Workspace: h.ws.Dir, Engine: h.engine, Config: "docker.log_limit = \"1MiB\""})
	rigtest.Check(t, daemon.Restart(t.Context())) // which stores a position
	crates := failInStream(t, agent, "killed", 20)
	rigtest.Check(t, agent.Chatter(2*rig.MiB))
	awaitLogged(t, agent, "first-end")
	wantText(t, run(t, daemon, "prune", "--all"), "the agent's log")
	daemon.Kill()
	var log unix.Stat_t
	if err := unix.Stat(agent.LogPath(), &log); err != nil || log.Blocks*512 > rig.MiB {
		t.Errorf("the log was not trimmed: %v", err)
	}

	if out, err := h.engine.Command(t.Context(), "logs", "--tail", "1", agent.Name).CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "first-end\n") {
		t.Errorf("docker logs: %v: %.200s", err, out)
	}

	crates = append(crates, failInStream(t, agent, "stopped", 20)...)
	rigtest.Check(t, agent.Chatter(2*rig.MiB))
	awaitLogged(t, agent, "second-end")
	run(t, daemon, "prune", "--all")
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Eventually(t, "every job, or a gap", func() bool {
		return len(strings.Fields(run(t, daemon, "retry-list"))) >= len(crates) || run(t, daemon, "incidents", "--json", "--cause", "blind") != ""
	})
	wantCrates(t, run(t, daemon, "retry-list"), crates)
}

func TestATrimFreesAFullDiskAndWhatItCutUnreadIsAGap(t *testing.T) {
	h := newDockerHost(t)
	agent := h.startAgent(t)
	daemon := rigtest.Daemon(t, rig.SidecarOptions{Workspace: h.ws.Dir, Engine: h.engine, Config: "docker.log_limit = \"1MiB\"\ndocker.reserve = \"0\""})
	rigtest.Check(t, daemon.Stop())
	rigtest.Check(t, agent.Chatter(4*rig.MiB))
	awaitLogged(t, agent, "the-end")
	rigtest.Check(t, h.boot.Fill())
	wantText(t, run(t, daemon, "prune", "--all"), "over the limit for a log")
	rigtest.Check(t, h.boot.Unfill())
	rigtest.Check(t, daemon.Start(t.Context()))
	awaitRecord(t, daemon, "the gap", func(in incident.Incident) bool { return in.Cause == incident.Blind })
}

func TestRecordsReachAShareThatIsMountedLate(t *testing.T) {
	h, dir := newHost(t), t.TempDir()
	mount := func(share *rig.Disk) {
		rigtest.Check(t, unix.Mount(share.Dir, dir, "", unix.MS_BIND, ""))
	}
	first, second := rigtest.Disk(t, rig.DiskOptions{}), rigtest.Disk(t, rig.DiskOptions{})
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	daemon := rigtest.Daemon(t, h.options(fmt.Sprintf("archive.url = %q", "file://"+dir+"/fleet")))
	crates := h.failJobs(t, "early", 5)
	rigtest.Check(t, daemon.Restart(t.Context()))
	mount(first)
	rigtest.Check(t, daemon.Stop())
	wantCrates(t, run(t, daemon, "retry-list", "--from", first.Dir), crates)

	t.Log("records wait while the share is away, and another in its place gets them all")
	rigtest.Check(t, unix.Unmount(dir, 0))
	rigtest.Check(t, daemon.Start(t.Context()))
	crates = append(crates, h.failJobs(t, "late", 5)...)
	awaitStatus(t, daemon, "the jobs to wait", hasQueued(5))
	mount(second)
	rigtest.Check(t, daemon.Stop())
	wantCrates(t, run(t, daemon, "retry-list", "--from", second.Dir), crates)
	if s := fleetOf(t, daemon); s.Ending != archive.Stopped {
		t.Errorf("got %+v", s)
	}
}

func TestALedgerThatIsMadeAnewKeepsTheDaemonsState(t *testing.T) {
	h := newHost(t)
	daemon := rigtest.Daemon(t, h.options(fmt.Sprintf("archive.url = %q", "file://"+t.TempDir())))
	h.failJobs(t, "a", 1)
	rigtest.Check(t, daemon.Restart(t.Context()))
	files, _ := filepath.Glob(daemon.StateDir + "/ledger.db*")
	for _, file := range files {
		rigtest.Check(t, os.Remove(file))
	}
	rigtest.Check(t, daemon.Stop())
	h.failJobs(t, "b", 1)
	rigtest.Check(t, daemon.Start(t.Context()))
	rigtest.Check(t, daemon.Stop())
	files, _ = filepath.Glob(strings.TrimPrefix(decode[struct{ Archive struct{ URL string } }](t, []byte(run(t, daemon, "config", "--json"))).Archive.URL, "file://") + "/*/*/*")
	instances := map[string]bool{}
	for _, file := range files {
		instances[strings.Split(filepath.Base(file), "-")[1]] = true
	}
	if s := fleetOf(t, daemon); len(instances) != 1 || s.Failed != 2 {
		t.Errorf("the instances %v gave %+v", instances, s)
	}
}

func TestNoRestartLosesWhatTheLedgerCouldNotStore(t *testing.T) {
	h, full := newHost(t), rigtest.Disk(t, rig.DiskOptions{})
	rigtest.Check(t, full.Fill())
	h.hook.SetDown(true)
	o := h.options("")
	o.StateDir, o.Env = full.Path("state"), []string{"RUNTIME_DIRECTORY=" + t.TempDir()}
	daemon := rigtest.Daemon(t, o)
	crates := h.failJobs(t, "reloaded", 5)
	awaitStatus(t, daemon, "the jobs", hasCounted(5))
	rigtest.Check(t, os.WriteFile(daemon.ConfigPath, []byte("[[signature]]\nphrase = \"a new wording\"\ncause = \"docker\""), 0o600))
	rigtest.Check(t, daemon.Signal(syscall.SIGHUP))
	rigtest.Eventually(t, "the reload", func() bool {
		return strings.Count(daemon.Output(), "watching") > 1 || strings.Contains(daemon.Output(), "keeping the old")
	})
	if strings.Contains(daemon.Output(), "keeping the old") {
		t.Error("the reload was refused")
	}
	rigtest.Check(t, daemon.Stop())
	for _, command := range []string{"retry-list", "incidents"} {
		out, _ := daemon.Command(t.Context(), command).CombinedOutput()
		wantText(t, string(out), "records are missing")
	}
	crates = append(crates, h.failJobs(t, "stopped", 5)...)
	rigtest.Check(t, daemon.Start(t.Context()))
	awaitStatus(t, daemon, "the jobs of both daemons", hasCounted(10))
	daemon.Kill()
	rigtest.Check(t, daemon.Start(t.Context()))
	awaitStatus(t, daemon, "the jobs after a crash", hasCounted(10))

	rigtest.Check(t, full.Unfill())
	h.hook.SetDown(false)
	awaitStatus(t, daemon, "the ledger", func(s status.Status) bool { return s.Ledger.Error == "" && s.Ledger.Backlog == 0 })
	wantCrates(t, run(t, daemon, "retry-list"), crates)
	rigtest.Event(t, h.hook, "the first daemon's alert", func(e rig.Event) bool { return e.Type == "incident.opened" })
}

func TestRetryListSaysThatTheLedgerHasDroppedJobs(t *testing.T) {
	h := host{log: createLog(t)}
	daemon := rigtest.Daemon(t, rig.SidecarOptions{Logs: []string{h.log.Name()}, Config: `ledger.max_size = "1MiB"`})
	h.failJobs(t, "a", 3000)
	awaitStatus(t, daemon, "the jobs", hasCounted(3000))
	rigtest.Eventually(t, "a warning", func() bool {
		out, _ := daemon.Command(t.Context(), "retry-list").CombinedOutput()
		return strings.Contains(string(out), "the ledger had no room for")
	})
}
