package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestFullWorkspaceIsRescuedBesideALiveJob(t *testing.T) {
	h, up := newHost(t), rigtest.Upstream(t)
	worker := func(id int) *rig.Worker {
		return rigtest.Worker(t, rig.WorkerOptions{Workspace: h.ws, Upstream: up, ID: id, Mode: rig.ModeCheck, JobLog: h.log})
	}
	job := func(name string) rig.Crate {
		return rigtest.Crate(t, up, rig.Package{Name: name, Deps: []rig.Crate{rigtest.Repo(t, up, rig.Package{Name: name + "-dep", Size: 3 * rig.MiB})}})
	}
	live, unlucky, victim := worker(0), worker(1), job("victim")
	rigtest.Check(t, live.Prepare(t.Context(), job("live")).Err())
	rigtest.Check(t, rig.Backdate(h.ws.CargoHome(), 90*day)) // the live job's checkout looks the stalest
	rigtest.Check(t, os.Remove(filepath.Join(h.ws.CargoHome(), ".global-cache")))
	h.plantCold(t)
	daemon := rigtest.Daemon(t, h.options(""))
	awaitReserves(t, daemon)

	// Stopped, since it would otherwise prune before the disk could fill.
	rigtest.Check(t, daemon.Signal(syscall.SIGSTOP))
	rigtest.Check(t, h.disk.Fill())
	if unlucky.Run(t.Context(), victim).OK() {
		t.Fatal("a job passed on a full disk")
	}
	rigtest.Check(t, daemon.Signal(syscall.SIGCONT))

	in := awaitAlert(t, h.hook, "the failed job", func(in incident.Incident) bool { return in.JobCount > 0 && in.FreedBytes > 0 })
	if in.Cause != "disk-full" || in.Area != "workspace" || in.Verdict != "confirmed" || in.Jobs[0].Crate != victim.String() ||
		len(in.Readings) == 0 || len(in.Actions) == 0 || in.Host == "" {
		t.Errorf("got %+v", in)
	}
	awaitReserves(t, daemon)
	if share := rigtest.Usage(t, h.disk).Share(); share > lowMark+0.002 || share < lowMark-0.05 {
		t.Errorf("with its reserve made again the disk is %.1f%% full, want the low mark", 100*share)
	}
	rigtest.Check(t, live.Build(t.Context()).Err())
	if end := awaitAlert(t, h.hook, "the resolution", resolved); end.ID != in.ID {
		t.Errorf("%s was resolved, not %s", end.ID, in.ID)
	}
	rigtest.Check(t, unlucky.Run(t.Context(), victim).Err())
	wantText(t, run(t, daemon, "retry-list"), "victim")
	wantText(t, run(t, daemon, "incidents", in.ID), "gave back reserve", "removed git-checkout", "victim-1.0.0")
}

func TestHighMarkAloneStartsAPruneAndPagesNobody(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	daemon := rigtest.Daemon(t, h.options(""))
	rigtest.Check(t, h.disk.FillTo(0.8))
	h.awaitShare(t, lowMark)
	in := awaitRecord(t, daemon, "the resolved incident", resolved)
	if in.Cause != "disk-pressure" || in.FreedBytes == 0 || cold[0].Present() || !cold[11].Present() || len(h.hook.Requests()) > 0 {
		t.Errorf("got %+v and %d alerts", in, len(h.hook.Requests()))
	}
}

func TestALogLineAloneDeletesNothing(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	rigtest.Check(t, h.disk.FillTo(0.68)) // between the marks
	daemon := rigtest.Daemon(t, h.options("[workspace]\nreserve = \"0\"\n"))
	h.failJob(t, "liar-1.0.0", noSpace)
	in := awaitRecord(t, daemon, "the finding", resolved)
	if in.Cause != "disk-full" || in.Verdict != "refuted" || in.ActionCount > 0 || !allPresent(cold) {
		t.Errorf("got %+v", in)
	}
	if list := run(t, daemon, "retry-list"); list != "" {
		t.Errorf("the retry list is %q", list)
	}
}

func TestKilledCompilerPrunesNothing(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	rigtest.Check(t, h.disk.FillTo(0.68)) // between the marks
	daemon := rigtest.Daemon(t, h.options("[workspace]\nreserve = \"0\"\n"))
	h.failJob(t, "hungry-1.0.0", "error: could not compile `hungry` (lib)", "Caused by:",
		"  process didn't exit successfully: `rustc --crate-name hungry src/lib.rs` (signal: 9, SIGKILL: kill)")
	in := awaitAlert(t, h.hook, "the incident", resolved)
	if in.Cause != "out-of-memory" || in.Verdict == "confirmed" || in.ActionCount > 0 {
		t.Errorf("got %+v", in)
	}
	if !allPresent(cold) {
		t.Fatal("a kill for memory started a prune")
	}
	// Without this, a prune could have run and found nothing to do.
	wantText(t, run(t, daemon, "prune", "--dry-run"), "would remove git-checkout")
}

func TestAThousandFailuresMakeOneIncident(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	rigtest.Check(t, h.disk.Fill())
	daemon := rigtest.Daemon(t, h.options(""))
	for i := range 1000 {
		h.failJob(t, fmt.Sprintf("crate%d-1.0.0", i), noSpace)
	}
	in := awaitAlert(t, h.hook, "the resolution", resolved)
	if all := incidents(t, daemon); len(all) != 1 || len(all[0].Jobs) != 1000 || in.JobCount != 1000 || len(h.hook.Requests()) > 6 {
		t.Errorf("%d incidents, %d jobs, %d messages", len(all), in.JobCount, len(h.hook.Requests()))
	}
}

// The disk is full of what one running job pins, and that job ends a little
// after the next one starts.
func TestHoldTurnsFailuresIntoWaits(t *testing.T) {
	for _, enabled := range []bool{true, false} {
		t.Run(fmt.Sprint("enabled=", enabled), func(t *testing.T) {
			h, up := newHost(t), rigtest.Upstream(t)
			next := rigtest.Crate(t, up, rig.Package{Name: "next", Deps: []rig.Crate{rigtest.Repo(t, up, rig.Package{Name: "big", Size: 5 * rig.MiB})}})
			worker := rigtest.Worker(t, rig.WorkerOptions{Workspace: h.ws, Upstream: up, ID: 1, Mode: rig.ModeCheck})
			rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 40 * rig.MiB})
			running, err := h.ws.PlantSource("worker-0-tc1")
			rigtest.Check(t, err)
			rigtest.Check(t, h.disk.FillTo(0.97))
			daemon := rigtest.Daemon(t, h.options(fmt.Sprintf("[hold]\nenabled = %t\n", enabled)))
			awaitStatus(t, daemon, "the hold", func(s status.Status) bool { return len(s.Incidents) > 0 && s.Hold.On == enabled })

			result := make(chan rig.Result, 1)
			go func() { result <- worker.Run(t.Context(), next) }()
			if !enabled {
				if r := <-result; r.OK() {
					t.Error("the job passed without the hold, so the test shows nothing")
				}
				return
			}
			awaitStatus(t, daemon, "the job to wait", func(s status.Status) bool { return s.Hold.Waiting == 1 })
			awaitAlert(t, h.hook, "word of the hold", func(in incident.Incident) bool { return in.Holding })
			wantText(t, run(t, daemon, "status"), "ON: new jobs wait")
			rigtest.Check(t, os.RemoveAll(running))
			rigtest.Check(t, (<-result).Err())
		})
	}
}

func cargoLockFree(t *testing.T, ws *rig.Workspace) bool {
	t.Helper()
	file, err := os.Open(filepath.Join(ws.CargoHome(), ".package-cache"))
	rigtest.Check(t, err)
	defer file.Close()
	defer syscall.Flock(int(file.Fd()), syscall.LOCK_UN) //nolint:errcheck // Close releases it too
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func TestHoldAlwaysEnds(t *testing.T) {
	for name, c := range map[string]struct {
		limit  string
		signal syscall.Signal
	}{"at its limit": {"5s", 0}, "on a stop": {"100s", syscall.SIGTERM}, "on a kill": {"100s", syscall.SIGKILL}, "on a freeze": {"100s", syscall.SIGSTOP}} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			rigtest.Check(t, h.disk.FillTo(0.97))
			daemon := rigtest.Daemon(t, h.options(fmt.Sprintf("[hold]\nlimit = %q\n", c.limit)))
			awaitStatus(t, daemon, "the hold", func(s status.Status) bool { return s.Hold.On })
			if cargoLockFree(t, h.ws) {
				t.Fatal("the hold does not hold cargo's lock")
			}
			rigtest.Check(t, daemon.Signal(c.signal))
			rigtest.Eventually(t, "cargo's lock to come free", func() bool { return cargoLockFree(t, h.ws) })
			if c.signal == 0 {
				awaitAlert(t, h.hook, "word of its end", func(in incident.Incident) bool { return in.HoldExpired })
			}
		})
	}
}

func TestStuckDiskAlertsOnceAndRunsTheCommandOnce(t *testing.T) {
	h := newHost(t)
	warm := rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "warm", Size: 512 * rig.KiB})
	_, err := h.ws.PlantSource("worker-0-tc1", rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "pinned", Size: 8 * rig.MiB}))
	rigtest.Check(t, err)
	rigtest.Check(t, h.disk.FillTo(0.88))
	ran := filepath.Join(t.TempDir(), "ran")
	daemon := rigtest.Daemon(t, h.options(fmt.Sprintf("[stuck]\nafter = \"1s\"\ncommand = [\"sh\", \"-c\", \"echo $CRATER_SIDECAR_INCIDENT >> %s; exit 3\"]\n", ran)))

	in := awaitAlert(t, h.hook, "the alert", func(in incident.Incident) bool { return in.Stuck })
	wantText(t, describe.Text(in), h.disk.FillerDir(), "lockfile lists it", "cannot bring the disk under its high mark")
	rigtest.Eventually(t, "the command", func() bool { return rig.Exists(ran) })
	awaitAlert(t, h.hook, "word that it failed", func(in incident.Incident) bool { return strings.Contains(in.Next, "exit status 3") })
	told := len(h.hook.Requests())
	rigtest.Check(t, daemon.Restart(t.Context()))
	awaitStatus(t, daemon, "more tries", func(s status.Status) bool { return s.At.Sub(s.StartedAt) > 17*time.Second })
	const lastWord = 1 // of the daemon that stopped
	if text, _ := os.ReadFile(ran); string(text) != in.ID+"\n" || told > 3 || len(h.hook.Requests()) != told+lastWord || !warm.Present() {
		t.Errorf("the command wrote %q, %d messages came, and the warm checkout is there: %t", text, len(h.hook.Requests()), warm.Present())
	}
	rigtest.Check(t, h.disk.Unfill())
	awaitAlert(t, h.hook, "the resolution", resolved)
}

func TestDryRunChangesNothing(t *testing.T) {
	h := newHost(t)
	cold := h.plantCold(t)
	rigtest.Check(t, h.disk.FillTo(0.97))
	before := rigtest.FlushedUsage(t, h.disk)
	daemon := rigtest.Daemon(t, h.options("dry_run = true\n"))
	in := awaitRecord(t, daemon, "the plan", func(in incident.Incident) bool { return in.ActionCount > 0 })
	wantText(t, run(t, daemon, "prune"), "would remove git-checkout", "no live job needs it", "Nothing was changed")
	if !in.DryRun || in.FreedBytes > 0 || !allPresent(cold) || rigtest.FlushedUsage(t, h.disk) != before || !cargoLockFree(t, h.ws) {
		t.Errorf("something changed: %+v", in)
	}
}

func TestWorkspaceIsWaitedFor(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	rigtest.Check(t, h.disk.FillTo(0.85))
	home, away := h.ws.CargoHome(), h.ws.Path("not-cargo-home")
	rigtest.Check(t, os.Rename(home, away))
	rigtest.Check(t, os.Rename(h.ws.Dir, h.ws.Dir+".later"))
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "the wait", func(s status.Status) bool { return strings.Contains(s.WorkspaceProblem, "does not exist") })

	rigtest.Check(t, os.Rename(h.ws.Dir+".later", h.ws.Dir))
	awaitStatus(t, daemon, "the refusal", func(s status.Status) bool { return strings.Contains(s.WorkspaceProblem, "not a rustwide workspace") })
	if _, err := daemon.Run(t.Context(), "prune", "--all"); err == nil || rig.Exists(h.ws.Path(".crater-sidecar")) {
		t.Errorf("a folder that is no workspace was touched; prune said %v", err)
	}
	rigtest.Check(t, os.Rename(away, home))
	h.awaitShare(t, lowMark)
}

func TestAFailureThatIsNamedLaterIsOneJob(t *testing.T) {
	h := newHost(t)
	daemon := rigtest.Daemon(t, h.options(""))
	say := func(level, module, text string) {
		_, err := fmt.Fprintln(h.log, rig.StreamLine(time.Now(), level, module, text))
		rigtest.Check(t, err)
	}
	for i, crate := range []string{"lucky-1.0.0", "unlucky-1.0.0"} {
		say("INFO", "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s", i, crate))
		say("INFO", "crater::runner::test", "checking "+crate+" against beta for pr-1")
	}
	say("INFO", "rustwide::cmd", "[stderr] "+noSpace)
	awaitRecord(t, daemon, "the candidates", func(in incident.Incident) bool { return in.JobCount == 1 && len(in.Jobs[0].Candidates) == 2 })
	say("ERROR", "crater::runner::worker", "task check beta of crate unlucky-1.0.0 failed")
	say("ERROR", "crater::utils", "command failed: exit status: 101")
	in := awaitRecord(t, daemon, "the name", func(in incident.Incident) bool { return in.Jobs[len(in.Jobs)-1].Crate == "unlucky-1.0.0" })
	if in.JobCount != 1 || len(in.Jobs) != 1 || len(incidents(t, daemon)) != 1 {
		t.Errorf("got %+v", in)
	}
}

func TestSilentDownloadFailureCountsOnlyOnAFullDisk(t *testing.T) {
	h := newHost(t)
	daemon := rigtest.Daemon(t, h.options("dry_run = true\n"))
	download := func(name string) {
		_, err := h.log.Write([]byte(rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-0 processing crate "+name+"-1.0.0") +
			rig.StreamLine(time.Now(), "INFO", "rustwide::crates::registry", "fetching crate "+name+" 1.0.0...")))
		rigtest.Check(t, err)
	}
	download("withdrawn")
	time.Sleep(3 * time.Second) // so that the full disk is no moment away
	rigtest.Check(t, h.disk.Fill())
	download("victim")
	download("slow")
	awaitRecord(t, daemon, "the failed download", func(in incident.Incident) bool { return in.JobCount > 0 })
	if list := run(t, daemon, "retry-list"); list != "victim" {
		t.Errorf("the retry list is %q", list)
	}
}
