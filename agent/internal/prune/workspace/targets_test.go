package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// allocate adds a file to dir that takes space without being written.
func allocate(t *testing.T, dir string, size int64) {
	t.Helper()
	file, err := os.Create(filepath.Join(dir, "allocated"))
	rigtest.Check(t, err)
	defer file.Close()
	rigtest.Check(t, unix.Fallocate(int(file.Fd()), 0, 0, size))
}

func TestAPassInAHurryTakesWhatFreesMostSoonest(t *testing.T) {
	for name, c := range map[string]struct {
		fillRate float64
		first    string
	}{"with time to spare": {0, "/cold"}, "near the limit": {0.01, "worker-1-tc1/target"}} {
		t.Run(name, func(t *testing.T) {
			disk := rigtest.Disk(t, rig.DiskOptions{Size: 16 * rig.GiB})
			ws := rigtest.Workspace(t, disk)
			rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: 1000 * day})
			allocate(t, rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 2000, Files: 2000, Age: day}).Dir, 3*rig.GiB)
			allocate(t, rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 1}).Dir, 2*rig.GiB)
			rigtest.Check(t, disk.FillTo(0.76))
			w := New(ws.Dir, time.Hour)
			pass := newPass(w)
			pass.Limit, pass.FillRate = 0.79, c.fillRate
			if pass.run(t, w).order(c.first) != 0 || !pass.Done() {
				t.Errorf("the pass did %+v", pass.actions)
			}
			if c.fillRate > 0 && len(pass.actions) != 1 {
				t.Errorf("it went past the low mark: %+v", pass.actions)
			}
		})
	}
}

// measureAll calls MeasureTarget until it has nothing to do, and counts its walks.
func measureAll(t *testing.T, w *Workspace) (walks int) {
	t.Helper()
	for w.MeasureTarget(t.Context()) != targetsEvery {
		if walks++; walks > 10 {
			t.Fatal("it measures without end")
		}
	}
	return walks
}

func TestTargetsAreMeasuredInAdvanceOnlyWhileThatMatters(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	w := New(ws.Dir, time.Hour)
	busy := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: 2 * rig.MiB})
	rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-1-tc1", Size: 3 * rig.MiB})
	source := plantSource(t, ws, jobSlot)
	want := func(when string, walks int, mib ...uint64) {
		t.Helper()
		walked := measureAll(t, w)
		var got []uint64
		for _, target := range w.Targets() {
			got = append(got, target.Bytes/rig.MiB)
		}
		slices.Sort(got)
		if walked != walks || !slices.Equal(got, mib) {
			t.Errorf("%s: %d walks gave %v MiB, want %d and %v", when, walked, got, walks, mib)
		}
	}
	want("on a quiet host", 0)
	rigtest.Check(t, rig.WriteFile(filepath.Join(busy.Dir, "more"), 4*rig.MiB))
	want("as a job builds", 1, 6)
	rigtest.Check(t, os.RemoveAll(source))
	want("after it", 0, 6)
	rigtest.Check(t, disk.FillTo(0.7))
	want("near a prune", 2, 3, 6)
	everything(t, w)
	want("after the prune", 0)
}

func TestALargeTargetIsNotWalkedBeforeItGoes(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 512 * rig.MiB, Inodes: 2 * glanceFiles})
	ws := rigtest.Workspace(t, disk)
	w := New(ws.Dir, time.Hour)
	large := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: jobSlot, Size: glanceFiles, Files: glanceFiles})
	rigtest.Check(t, disk.FillTo(0.7))
	measureAll(t, w)
	rigtest.Check(t, rig.WriteFile(filepath.Join(large.Dir, "since"), 20*rig.MiB))

	// No walk finds this mount, and it must still keep the target.
	mount := filepath.Join(large.Dir, "m")
	rigtest.Check(t, errors.Join(os.Mkdir(mount, 0o755), unix.Mount("tmpfs", mount, "tmpfs", 0, "")))
	if !everything(t, w).keptFor("mounted inside") || !large.Present() {
		t.Fatal("a target with a mount inside it went")
	}
	rigtest.Check(t, unix.Unmount(mount, 0))

	known := w.Targets()[jobSlot].Bytes
	w.beforeMove = func(e *entry) {
		if !e.sizeUncertain || e.size.Bytes != known {
			t.Errorf("it was planned with %d bytes, want the %d that were known", e.size.Bytes, known)
		}
	}
	if a := everything(t, w).actions; len(a) != 1 || a[0].Bytes < known+20*rig.MiB {
		t.Errorf("the pass did %+v", a)
	}
}

func fullSizeWorkspace(t *testing.T, targetSize int64, share float64) (*rig.Workspace, rig.Planted) {
	t.Helper()
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 375 * rig.GiB, HostDefaults: true})
	ws := rigtest.Workspace(t, disk)
	target, err := ws.AllocateTarget(t.Context(), rig.Plant{Name: jobSlot, Size: targetSize, Files: 50, Age: time.Minute})
	rigtest.Check(t, errors.Join(err, disk.FillTo(share)))
	return ws, target
}

const purgeLevel = 0.789

func TestAWarmTargetGoesIfThatAvertsCratersPurge(t *testing.T) {
	for _, c := range []struct {
		share, fillRate float64
		goes            bool
	}{{0.792, 0, true}, {0.782, 0, true}, {0.77, 0.001, true}, {0.77, 0, false}, {0.85, 0, false}} {
		ws, target := fullSizeWorkspace(t, 4*rig.GiB, c.share)
		w := New(ws.Dir, time.Hour)
		pass := newPass(w)
		pass.Limit, pass.FillRate = purgeLevel, c.fillRate
		if pass.run(t, w); target.Present() == c.goes {
			t.Errorf("%+v: the pass did %+v and kept %+v", c, pass.actions, pass.Kept)
		}
	}
}

func TestADryRunThatComesToHurryListsATargetOnce(t *testing.T) {
	ws, _ := fullSizeWorkspace(t, 19*rig.GiB, 0.78)
	for i := range 20 {
		rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: fmt.Sprint("dep", i), Size: 64 * rig.KiB, Age: 1000 * day})
	}
	w := New(ws.Dir, time.Hour)
	pass, targets := newPass(w), 0
	pass.DryRun, pass.Limit = true, purgeLevel
	pass.Record = func(a incident.Action) {
		if pass.FillRate = 0.003; a.Kind == incident.Target {
			targets++
		}
	}
	if pass.run(t, w); targets != 1 {
		t.Errorf("it is listed %d times", targets)
	}
}
