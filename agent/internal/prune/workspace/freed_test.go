package workspace

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// makeImmutable keeps a file or folder from being changed, wherever it is
// moved, until the test ends or undo is called.
func makeImmutable(t *testing.T, path string) (undo func()) {
	t.Helper()
	const immutable = 0x10 // FS_IMMUTABLE_FL
	file, err := os.Open(path)
	rigtest.Check(t, err)
	flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
	rigtest.Check(t, err)
	set := func(flags uint32) error {
		return unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags))
	}
	undo = func() { _, _ = set(flags), file.Close() }
	t.Cleanup(undo)
	rigtest.Check(t, set(flags|immutable))
	return undo
}

// measuredPass prunes everything, and checks that the actions, the totals and
// the sum each give what the disk gained.
func measuredPass(ctx context.Context, t *testing.T, disk *rig.Disk, w *Workspace) *done {
	t.Helper()
	pass, before := newPass(w), rigtest.Usage(t, disk)
	pass.All = true
	if err := w.Prune(ctx, &pass.Pass); ctx.Err() == nil {
		rigtest.Check(t, err)
	}
	gain := rigtest.Usage(t, disk).Free - before.Free
	var actions, totals uint64
	for _, a := range pass.actions {
		actions += a.Bytes
	}
	for _, total := range pass.Totals {
		totals += total.Bytes
	}
	if sum, _ := pass.Sum(); actions != sum || totals != sum || max(int64(sum)-gain, gain-int64(sum)) > 64*rig.KiB {
		t.Errorf("the disk gained %d bytes; the actions give %d, the totals %d and the sum %d", gain, actions, totals, sum)
	}
	return pass
}

func (d *done) failed(kind incident.Kind) bool {
	return slices.ContainsFunc(d.actions, func(a incident.Action) bool { return a.Kind == kind && a.Error != "" })
}

func TestWhatCannotBeDeletedIsNotCountedAsFreed(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	w := New(ws.Dir, time.Hour)
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 5 * rig.MiB})
	rigtest.Check(t, rig.WriteFile(filepath.Join(target.Dir, "stuck"), 20*rig.MiB))
	undo := makeImmutable(t, filepath.Join(target.Dir, "stuck"))
	reported := func(pass *done) bool {
		return slices.ContainsFunc(pass.Kept, func(k incident.Kept) bool {
			return k.Why == "it cannot be deleted: operation not permitted" && k.Bytes >= 20*rig.MiB && rig.Exists(ws.Path(k.What))
		})
	}

	if pass := measuredPass(t.Context(), t, disk, w); !pass.failed(incident.Target) || !reported(pass) || pass.Err() == nil {
		t.Errorf("the failure does not show: did %+v, kept %+v", pass.actions, pass.Kept)
	}
	if pass := measuredPass(t.Context(), t, disk, w); len(pass.actions) > 0 || !reported(pass) {
		t.Errorf("the next pass did %+v and kept %+v", pass.actions, pass.Kept)
	}
	undo()
	if bytes, _ := measuredPass(t.Context(), t, disk, w).Sum(); bytes < 20*rig.MiB {
		t.Errorf("once the file could go, %d bytes were counted", bytes)
	}
}

func TestPackThatAStuckCheckoutLinksIsNotCountedAsFreed(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	dep := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "dep", Size: 8 * rig.MiB})
	makeImmutable(t, filepath.Join(dep.Dir, ".git/objects/pack"))
	if pass := measuredPass(t.Context(), t, disk, New(ws.Dir, time.Hour)); !pass.failed(incident.GitCheckout) {
		t.Errorf("the failure does not show: %+v", pass.actions)
	}
}

// endsWhenGone is a context that ends as soon as a path has been moved away.
type endsWhenGone struct {
	context.Context
	cancel context.CancelFunc
	path   string
}

func (c endsWhenGone) Done() <-chan struct{} {
	if !rig.Exists(c.path) {
		c.cancel()
	}
	return c.Context.Done()
}

func TestPassThatIsCutOffDoesNotCountTheTrash(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	w := New(ws.Dir, time.Hour)
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 20 * rig.MiB, Files: 20})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if pass := measuredPass(endsWhenGone{ctx, cancel, target.Dir}, t, disk, w); !pass.failed(incident.Target) {
		t.Errorf("the unfinished removal does not show: %+v", pass.actions)
	}
	if a := measuredPass(t.Context(), t, disk, w).actions; len(a) != 1 || a[0].Bytes < 20*rig.MiB || !strings.Contains(a[0].What, "builds+worker-0-tc1+target") {
		t.Errorf("the next pass did %+v", a)
	}
}

func TestFailedDeletionInPlaceCountsWhatWent(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	dep := rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "dep", Size: 8 * rig.MiB, Files: 2})
	makeImmutable(t, filepath.Join(dep.Dir, "data/0"))
	// With the top folder's block full of names, a full disk has no room to rename into it.
	rigtest.Check(t, disk.Fill())
	for i := 0; ; i++ {
		if os.Link(ws.Path("lock"), ws.Path(strconv.Itoa(i))) != nil {
			break
		}
	}
	if pass := measuredPass(t.Context(), t, disk, New(ws.Dir, time.Hour)); !pass.failed(incident.RegistrySource) || !rig.Exists(dep.Dir) {
		t.Errorf("want a failure in place, got %+v", pass.actions)
	}
}

func TestReserveThatCannotBeDeletedIsReported(t *testing.T) {
	reserve := prune.ReserveIn(rigtest.Disk(t, rig.DiskOptions{}).Dir)
	rigtest.Check(t, reserve.Make(rig.MiB))
	makeImmutable(t, reserve.Path)
	pass := done{Pass: prune.Pass{Reserves: []prune.Reserve{reserve}}}
	if pass.ReleaseReserves() || len(pass.Totals) > 0 || !pass.keptFor("cannot be deleted") {
		t.Errorf("the pass counted %+v and kept %+v", pass.Totals, pass.Kept)
	}
}
