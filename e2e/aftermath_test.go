package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// A crate that fails on a full disk leaves a fresh source in both of its
// worker's slots, and each pins a target.
func TestFailedJobsDoNotPinTheTargets(t *testing.T) {
	h, up := newHost(t), rigtest.Upstream(t)
	crate := rigtest.Crate(t, up, rig.Package{Name: "next", Deps: []rig.Crate{rigtest.Repo(t, up, rig.Package{Name: "big", Size: 4 * rig.MiB})}})
	worker := rigtest.Worker(t, rig.WorkerOptions{Workspace: h.ws, Upstream: up, Mode: rig.ModeCheck})
	for _, slot := range []string{"worker-0-tc1", "worker-0-tc2"} {
		rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: slot, Size: 20 * rig.MiB})
	}
	rigtest.Check(t, h.disk.FillTo(0.97))
	if worker.Process(t.Context(), crate)[1].OK() {
		t.Fatal("the job passed on the full disk")
	}
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "the hold or the cure", func(s status.Status) bool { return s.Hold.On || s.LastPrune != nil })
	for _, result := range worker.Process(t.Context(), crate) {
		rigtest.Check(t, result.Err())
	}
}

func TestLockfileThatHadNoRoomDoesNotPinCargoHome(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	source, err := h.ws.PlantSource("worker-0-tc2")
	rigtest.Check(t, err)
	rigtest.Check(t, os.Truncate(source+"/Cargo.lock", 0))
	rigtest.Check(t, h.disk.Fill())
	rigtest.Daemon(t, h.options(""))
	h.awaitShare(t, lowMark)
}

func TestPlansAndDeedsAreSeparateIncidents(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	rigtest.Check(t, h.disk.FillTo(0.85))
	daemon := rigtest.Daemon(t, h.options("dry_run = true\n"))
	plan := awaitRecord(t, daemon, "the plan", func(in incident.Incident) bool { return in.ActionCount > 0 })
	rigtest.Check(t, os.WriteFile(daemon.ConfigPath, nil, 0o600))
	rigtest.Check(t, daemon.Signal(syscall.SIGHUP))
	deed := awaitRecord(t, daemon, "the deed", func(in incident.Incident) bool { return in.FreedBytes > 0 })
	if deed.ID == plan.ID || deed.DryRun || slices.ContainsFunc(deed.Actions, func(a incident.Action) bool { return a.DryRun }) {
		t.Errorf("got %+v", deed)
	}
}

func TestDiskThatVanishesIsNotCured(t *testing.T) {
	h := newHost(t)
	rigtest.Check(t, h.disk.Fill())
	rigtest.Daemon(t, h.options("[hold]\nenabled = false\n"))
	awaitAlert(t, h.hook, "the full disk", func(in incident.Incident) bool { return in.Cause == "disk-full" })
	rigtest.Check(t, os.Rename(h.ws.Dir, h.ws.Dir+"2"))
	awaitAlert(t, h.hook, "the blind period", func(in incident.Incident) bool { return in.Cause == "blind" })
	if event, ok := h.hook.Find(func(e rig.Event) bool { return e.Type == "incident.resolved" }); ok {
		t.Errorf("got %s", event.Data)
	}
}

func TestPruneThatCannotRemoveFails(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	rigtest.Check(t, rig.WriteFile(h.ws.Path("cargo-home/.package-cache"), 0))
	rigtest.Check(t, h.disk.FillTo(0.85))
	rigtest.Check(t, syscall.Mount("", h.disk.Dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	_, err := rigtest.Sidecar(t, h.options("")).Run(t.Context(), "prune")
	wantText(t, fmt.Sprint(err), "exit status 1", "removals failed", "read-only file system")
}

func TestSpaceInDeletedFilesIsNamed(t *testing.T) {
	h := newHost(t)
	rigtest.Check(t, rig.WriteFile(h.disk.Path("deleted"), 40*rig.MiB))
	file, err := os.Open(h.disk.Path("deleted"))
	rigtest.Check(t, err)
	defer file.Close()
	rigtest.Check(t, os.Remove(file.Name()))
	rigtest.Check(t, h.disk.FillTo(0.9))
	rigtest.Daemon(t, h.options(""))
	in := awaitAlert(t, h.hook, "the stuck disk", func(in incident.Incident) bool { return in.Stuck })
	wantText(t, in.Largest[0].What, "no file accounts for")
}

func TestAFileThatCannotBeDeletedIsNotFreed(t *testing.T) {
	rigtest.Need(t, "chattr")
	h := newHost(t)
	file := filepath.Join(rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: rig.KiB, Age: day}).Dir, "immutable")
	rigtest.Check(t, rig.WriteFile(file, 20*rig.MiB))
	rigtest.Check(t, exec.CommandContext(t.Context(), "chattr", "+i", file).Run()) // it goes with its disk
	rigtest.Check(t, h.disk.FillTo(0.85))
	daemon := rigtest.Daemon(t, h.options(""))
	in := awaitRecord(t, daemon, "what was kept", func(in incident.Incident) bool {
		return slices.ContainsFunc(in.Kept, func(k incident.Kept) bool { return k.Bytes >= 20*rig.MiB })
	})
	if in.FreedBytes > rig.MiB || !slices.ContainsFunc(in.Actions, func(a incident.Action) bool { return a.Error != "" }) {
		t.Errorf("got %+v", in)
	}
	if kept := decode[status.PruneSummary](t, []byte(run(t, daemon, "prune", "--json"))).Kept; len(kept) != 1 || kept[0].Count != 1 || kept[0].Bytes > 21*rig.MiB {
		t.Errorf("a prune by hand kept %+v", kept)
	}
}
