package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

const (
	gib = 1 << 30
	// fullForDF leaves a few MiB, beside the blocks kept for root.
	fullForDF = 0.99999
)

// newFullSizeHost has its workspace on a sparse 375 GiB of ext4 that keeps 5% for root.
func newFullSizeHost(t *testing.T) host {
	t.Helper()
	return newHostOn(t, rig.DiskOptions{Size: 375 * gib, HostDefaults: true})
}

// allocate takes blocks for a new file in dir, without writing them.
func allocate(t *testing.T, dir string, size int64) error {
	t.Helper()
	file, err := os.CreateTemp(dir, "")
	rigtest.Check(t, err)
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), 0, 0, size)
}

// plantBusyTarget makes a target that is pinned until end is called.
func (h host) plantBusyTarget(t *testing.T, slot string, size int64) (target rig.Planted, end func()) {
	t.Helper()
	source, err := h.ws.PlantSource(slot)
	rigtest.Check(t, err)
	target = rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: slot, Size: rig.MiB})
	rigtest.Check(t, allocate(t, h.ws.Path("builds", slot, "target"), size))
	return target, func() { rigtest.Check(t, os.RemoveAll(source)) }
}

// timeToGo waits for the removal of an entry.
func timeToGo(t *testing.T, entry rig.Planted) time.Duration {
	t.Helper()
	began := time.Now()
	rigtest.Eventually(t, "the removal", func() bool { return !entry.Present() })
	return time.Since(began)
}

func TestRootsBlocksAreRoomForRootsJobs(t *testing.T) {
	h := newFullSizeHost(t)
	rigtest.Check(t, h.disk.FillTo(fullForDF))
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "some passes", func(s status.Status) bool {
		if len(s.Incidents) > 0 && (s.Incidents[0].Cause != incident.DiskPressure || s.Hold.On) {
			t.Fatalf("with %d bytes to write: %+v", s.Disks[0].RootBytes, s)
		}
		return s.Counts.Prunes[incident.WorkspaceDisk] > 3
	})
	wantText(t, run(t, daemon, "status"), "100%", "jobs run as root and can still write 1")

	isFull := func(s status.Status) bool {
		return s.Hold.On && s.Disks[0].Writable().Full() && s.Incidents[0].Cause == "disk-full"
	}
	if err := allocate(t, h.disk.FillerDir(), 20*gib); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("root was not refused: %v", err)
	}
	awaitStatus(t, daemon, "a full disk", isFull)
}

func TestRootsBlocksAreNoRoomForAnotherUser(t *testing.T) {
	h := newFullSizeHost(t)
	rigtest.Check(t, os.Chown(h.ws.CargoHome(), 1000, 1000))
	rigtest.Check(t, h.disk.FillTo(fullForDF))
	awaitStatus(t, rigtest.Daemon(t, h.options("")), "a full disk", func(s status.Status) bool {
		return s.Hold.On && s.Incidents[0].Cause == "disk-full"
	})
}

func TestDoctorKnowsWhereCraterPurges(t *testing.T) {
	h := newFullSizeHost(t)
	out, err := rigtest.Sidecar(t, h.options("[workspace]\nhigh = \"79%\"\n")).Command(t.Context(), "doctor").Output()
	if err == nil {
		t.Error("it found no fault")
	}
	wantText(t, string(out), "starts first, at 78.9% of this disk")
}

func TestATargetThatFallsIdleAfterAWaitForTheLockGoesAtOnce(t *testing.T) {
	h := newFullSizeHost(t)
	cold := rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: 30 * day})
	download, err := os.Create(filepath.Join(h.ws.CargoHome(), ".package-cache"))
	rigtest.Check(t, err)
	defer download.Close()
	rigtest.Check(t, unix.Flock(int(download.Fd()), unix.LOCK_EX))
	rigtest.Daemon(t, h.options(""))
	time.Sleep(3 * time.Second) // the entry must be watched before a crate runs
	target, endJob := h.plantBusyTarget(t, "worker-0-tc1", 100*gib)
	rigtest.Check(t, h.disk.FillTo(0.99))
	time.Sleep(10 * time.Second)
	rigtest.Check(t, unix.Flock(int(download.Fd()), unix.LOCK_UN))
	timeToGo(t, cold)
	time.Sleep(time.Second) // for that pass to end
	endJob()
	took := timeToGo(t, target)
	t.Logf("the target went after %s", took)
	if took > 4*time.Second { // a second, and room for a busy machine
		t.Error("that is too late")
	}
}

func TestCratersPurgeIsCountedAndGivenWay(t *testing.T) {
	h := newFullSizeHost(t)
	first, endFirst := h.plantBusyTarget(t, "worker-0-tc1", gib)
	second, endSecond := h.plantBusyTarget(t, "worker-1-tc1", gib)
	rigtest.Check(t, h.disk.FillTo(fullForDF))
	rigtest.Check(t, allocate(t, h.disk.FillerDir(), 10*gib))
	daemon := rigtest.Daemon(t, h.options(""))
	say := func(level, text string) {
		_, err := fmt.Fprintln(h.log, rig.StreamLine(time.Now(), level, "crater::runner::worker", text))
		rigtest.Check(t, err)
	}
	awaitStatus(t, daemon, "the hold", func(s status.Status) bool { return s.Hold.On })

	say("WARN", "declaring interest in worker idle")
	awaitStatus(t, daemon, "the hold to end", func(s status.Status) bool { return s.CraterPurge == crater.PurgeWaiting && !s.Hold.On })
	endFirst()
	timeToGo(t, first)

	say("WARN", "purging all build dirs and caches")
	awaitStatus(t, daemon, "the deletion", func(s status.Status) bool { return s.CraterPurge == crater.PurgeDeleting })
	endSecond()
	time.Sleep(3 * time.Second)
	if !second.Present() {
		t.Error("a target was pruned under the purge")
	}
	wantText(t, run(t, daemon, "status"), "1 by crater since the daemon started")
	say("INFO", "running task: check beta of crate next-1.0.0")
	timeToGo(t, second)
}

func TestAPruneByHandKeepsCratersPurgeOff(t *testing.T) {
	h := newFullSizeHost(t)
	target, endJob := h.plantBusyTarget(t, "worker-0-tc1", 8*gib)
	endJob()
	rigtest.Check(t, h.disk.FillTo(0.80))
	if out, _ := rigtest.Sidecar(t, h.options("")).Command(t.Context(), "prune").Output(); target.Present() {
		t.Errorf("the target stays:\n%s", out)
	}
}
