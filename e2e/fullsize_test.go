package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const gib = 1 << 30

// fullSizeHost has its workspace on a sparse 375 GiB of ext4 that keeps 5% for root.
type fullSizeHost struct {
	host
	mount string
}

func newFullSizeHost(t *testing.T) fullSizeHost {
	t.Helper()
	t.Parallel()
	rigtest.NeedRoot(t)
	rigtest.Need(t, "mkfs.ext4", "mount")
	scratch, err := rig.NewScratch()
	rigtest.Check(t, err)
	t.Cleanup(func() { rigtest.Check(t, scratch.Close()) })
	h, image := fullSizeHost{host: host{hook: rigtest.Receiver(t)}, mount: scratch.Path("disk")}, scratch.Path("image")
	rigtest.Check(t, errors.Join(os.Mkdir(h.mount, 0o755), os.WriteFile(image, nil, 0o600), os.Truncate(image, 375*gib)))
	for _, command := range [][]string{
		{"mkfs.ext4", "-q", "-J", "size=64", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", image},
		{"mount", "-o", "loop,noinit_itable,nobarrier", image, h.mount},
	} {
		if out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", command[0], err, out)
		}
	}
	h.ws, err = rig.NewWorkspace(filepath.Join(h.mount, "workspace"))
	rigtest.Check(t, err)
	h.log, err = os.Create(scratch.Path("agent.log"))
	rigtest.Check(t, err)
	t.Cleanup(func() { h.log.Close() })
	return h
}

// allocate takes blocks for a new file in dir, without writing them.
func allocate(t *testing.T, dir string, size int64) error {
	t.Helper()
	file, err := os.CreateTemp(dir, "")
	rigtest.Check(t, err)
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), 0, 0, size)
}

// fillTo brings the disk up to a share as df counts it, with what no prune removes.
func (h fullSizeHost) fillTo(t *testing.T, share float64) {
	t.Helper()
	u, err := rig.UsageOf(h.mount)
	rigtest.Check(t, err)
	rigtest.Check(t, allocate(t, h.mount, int64(share*float64(u.Total))-u.Used()))
}

// plantBusyTarget makes a target that is pinned until end is called.
func (h fullSizeHost) plantBusyTarget(t *testing.T, slot string, size int64) (target rig.Planted, end func()) {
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
	h.fillTo(t, 1)
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "some passes", func(s agent.Status) bool {
		if len(s.Incidents) > 0 && (s.Incidents[0].Cause != agent.CauseDiskPressure || s.Hold.On) {
			t.Fatalf("with %d bytes to write: %+v", s.Disks[0].RootBytes, s)
		}
		return s.Counts.Prunes[agent.ResourceWorkspaceDisk] > 3
	})
	wantText(t, run(t, daemon, "status"), "100%", "root can still write 19 GiB")

	isFull := func(s agent.Status) bool {
		return s.Hold.On && s.Disks[0].Writable().Full() && s.Incidents[0].Cause == "disk-full"
	}
	if err := allocate(t, h.mount, 20*gib); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("root was not refused: %v", err)
	}
	awaitStatus(t, daemon, "a full disk", isFull)
}

func TestRootsBlocksAreNoRoomForAnotherUser(t *testing.T) {
	h := newFullSizeHost(t)
	rigtest.Check(t, os.Chown(h.ws.Dir, 1000, 1000))
	h.fillTo(t, 1)
	awaitStatus(t, rigtest.Daemon(t, h.options("")), "a full disk", func(s agent.Status) bool {
		return s.Hold.On && s.Incidents[0].Cause == "disk-full"
	})
}

func TestDoctorKnowsWhereCraterPurges(t *testing.T) {
	h := newFullSizeHost(t)
	out, err := rigtest.Sidecar(t, h.options("[workspace]\nhigh = \"79%\"\n")).Command(t.Context(), "doctor").Output()
	if err == nil {
		t.Error("it found no fault")
	}
	wantText(t, string(out), "its 80% is 78.9% on this disk")
}

func TestATargetThatFallsIdleAfterAWaitForTheLockGoesAtOnce(t *testing.T) {
	h := newFullSizeHost(t)
	cold := rigtest.Plant(t, h.ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: 30 * day})
	target, endJob := h.plantBusyTarget(t, "worker-0-tc1", 100*gib)
	h.fillTo(t, 0.99)
	download, err := os.Create(filepath.Join(h.ws.CargoHome(), ".package-cache"))
	rigtest.Check(t, err)
	defer download.Close()
	rigtest.Check(t, unix.Flock(int(download.Fd()), unix.LOCK_EX))
	rigtest.Daemon(t, h.options(""))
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
	h.fillTo(t, 1)
	rigtest.Check(t, allocate(t, h.mount, 10*gib))
	daemon := rigtest.Daemon(t, h.options(""))
	say := func(level, text string) {
		_, err := fmt.Fprintln(h.log, rig.StreamLine(time.Now(), level, "crater::runner::worker", text))
		rigtest.Check(t, err)
	}
	awaitStatus(t, daemon, "the hold", func(s agent.Status) bool { return s.Hold.On })

	say("WARN", "declaring interest in worker idle")
	awaitStatus(t, daemon, "the hold to end", func(s agent.Status) bool { return s.CraterPurge == watcher.PurgeWaiting && !s.Hold.On })
	endFirst()
	timeToGo(t, first)

	say("WARN", "purging all build dirs and caches")
	awaitStatus(t, daemon, "the deletion", func(s agent.Status) bool { return s.CraterPurge == watcher.PurgeDeleting })
	endSecond()
	time.Sleep(3 * time.Second)
	if !second.Present() {
		t.Error("a target was pruned under the purge")
	}
	wantText(t, run(t, daemon, "status"), "1 by crater since the start")
	say("INFO", "running task: check beta of crate next-1.0.0")
	timeToGo(t, second)
}
