package workspace

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// holdOpen has another process keep a folder open, as one that deletes it does.
func holdOpen(t *testing.T, path string) (stop func()) {
	t.Helper()
	dir, err := os.Open(path)
	rigtest.Check(t, err)
	defer dir.Close()
	cmd := exec.Command("sleep", "600")
	cmd.ExtraFiles = []*os.File{dir}
	rigtest.Check(t, cmd.Start())
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestNothingVanishesUnderCratersPurge(t *testing.T) {
	for _, folder := range []string{"cache", "cargo-home/git", "cargo-home/registry/src", "cargo-home/registry/cache", "cargo-home/registry/index/x/.cache", "builds"} {
		t.Run(folder, func(t *testing.T) {
			ws := rigtest.Workspace(t, nil)
			cold := append(plantPair(t, ws, "cold"), rigtest.Plant(t, ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: 4096}))
			rigtest.Check(t, os.MkdirAll(ws.Path(folder), 0o755))
			w, stop := New(ws.Dir, time.Hour), holdOpen(t, ws.Path(folder))
			if pass := everything(t, w); !pass.keptFor("purging") {
				t.Errorf("the pass kept %+v", pass.Kept)
			}
			wantKept(t, cold...)
			stop()
			everything(t, w)
			wantGone(t, cold...)
		})
	}
}

func TestAFullDiskIsLeftOnlyToAPurgeThatFreesIt(t *testing.T) {
	for size, want := range map[int64]func(testing.TB, ...rig.Planted){rig.MiB / 2: wantKept, 1: wantGone} {
		disk := rigtest.Disk(t, rig.DiskOptions{})
		ws := rigtest.Workspace(t, disk)
		cold := plantPair(t, ws, "cold")
		const files = 40
		for i := range files {
			rigtest.Check(t, rig.WriteFile(ws.Path("cache", fmt.Sprint(i)), size))
		}
		rigtest.Check(t, disk.Fill())
		holdOpen(t, ws.Path("cache"))
		passed, stopped := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(stopped)
			for i := range files {
				select {
				case <-passed:
					return
				case <-time.After(200 * time.Millisecond):
					_ = os.Remove(ws.Path("cache", fmt.Sprint(i)))
				}
			}
		}()
		everything(t, New(ws.Dir, time.Hour))
		close(passed)
		<-stopped
		want(t, cold...)
	}
}

func TestASandboxCannotPassForAPurge(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	cold := plantPair(t, ws, "cold")
	view := disk.Path("sandbox/cargo-home")
	rigtest.Check(t, os.MkdirAll(view, 0o755))
	rigtest.Check(t, unix.Mount(ws.CargoHome(), view, "", unix.MS_BIND, ""))
	rigtest.Check(t, unix.Mount("", view, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	holdOpen(t, view+"/git")
	everything(t, New(ws.Dir, time.Hour))
	wantGone(t, cold...)
}
