package rig_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func newWatcher(t *testing.T) (*rig.Disk, *rig.DiskWatcher, *rig.Buffer) {
	disk, stream := rigtest.Disk(t, rig.DiskOptions{Size: 30 * rig.GiB, HostDefaults: true}), &rig.Buffer{}
	return disk, &rig.DiskWatcher{Workspace: rigtest.Workspace(t, disk), Stream: stream}, stream
}

func TestCraterPurgesByItsOwnFormulaOnceWorkersAreIdle(t *testing.T) {
	disk, watcher, stream := newWatcher(t)
	target := rigtest.Plant(t, watcher.Workspace.PlantTarget, rig.Plant{Name: "worker-0-tc1"})
	cached := rigtest.Plant(t, watcher.Workspace.PlantRegistry, rig.Plant{Name: "lib"})
	rigtest.Check(t, errors.Join(disk.FillTo(0.785), watcher.Check(t.Context())))
	wantIn(t, stream.String(), `blocks available in "/workspace"`, "INFO  crater::utils::disk_usage] disk usage at 79%\n")

	rigtest.Check(t, disk.FillTo(0.792))
	watcher.BeginCrate()
	done := make(chan error, 1)
	go func() { done <- watcher.Check(t.Context()) }()
	rigtest.Eventually(t, "the watcher to wait", func() bool { return strings.Contains(stream.String(), "waiting for everyone") })
	if !target.Present() {
		t.Error("purged under a running job")
	}
	watcher.EndCrate()
	rigtest.Check(t, <-done)
	if target.Present() || cached.Present() {
		t.Errorf("something outlived the purge:\n%s", stream)
	}
}

// afterListing runs do the first time that a purge asks whether to go on, which
// is once it has listed a folder.
type afterListing struct {
	context.Context
	do func()
}

func (c afterListing) Err() error {
	c.do()
	return nil
}

func TestCratersPurgeStopsAtAPathThatVanishes(t *testing.T) {
	disk, watcher, stream := newWatcher(t)
	ws := watcher.Workspace
	rigtest.Plant(t, ws.PlantCached, rig.Plant{Name: "app"})
	later := rigtest.Plant(t, ws.PlantRegistry, rig.Plant{Name: "lib"})
	target := rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1"})
	rigtest.Check(t, disk.FillTo(0.9))

	err := watcher.Check(afterListing{t.Context(), sync.OnceFunc(func() { rigtest.Check(t, os.RemoveAll(ws.Path("cache/cratesio-sources"))) })})
	if !errors.Is(err, fs.ErrNotExist) || !later.Present() || target.Present() {
		t.Errorf("%v; want the later caches kept and the builds purged", err)
	}
	wantIn(t, stream.String(), "failed to purge caches: failed to remove '/workspace/cache' : Os { code: 2, kind: NotFound")
}
