package probes

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestWritableTellsADeadDiskFromOtherRefusals(t *testing.T) {
	remount := func(flags uintptr) func(*rig.Disk) error {
		return func(d *rig.Disk) error { return unix.Mount("", d.Dir, "", unix.MS_REMOUNT|flags, "") }
	}
	for name, c := range map[string]struct {
		harm func(*rig.Disk) error
		dead bool
	}{
		"aborted":               {(*rig.Disk).Abort, true},
		"remounted read-only":   {remount(unix.MS_RDONLY), true},
		"read-only for us only": {remount(unix.MS_RDONLY | unix.MS_BIND), false},
		"full":                  {(*rig.Disk).Fill, false},
	} {
		t.Run(name, func(t *testing.T) {
			disk := rigtest.Disk(t, rig.DiskOptions{})
			dir := disk.Path("dir")
			rigtest.Check(t, os.Mkdir(dir, 0o755))
			rigtest.Check(t, os.WriteFile(filepath.Join(dir, "lock"), nil, 0o644))
			probe := NewWritable(dir, filepath.Join(dir, "lock"), false)
			if r := probe.Sample(t.Context()); !r.OK() {
				t.Fatalf("at first: %+v", r)
			}
			if entries, _ := os.ReadDir(dir); len(entries) != 1 {
				t.Errorf("it left %v", entries)
			}
			rigtest.Check(t, c.harm(disk))
			for _, r := range []Reading[struct{}]{probe.Sample(t.Context()), probe.Sample(t.Context()),
				NewWritable(dir, "missing", false).Sample(t.Context()), NewWritable(dir, filepath.Join(dir, "lock"), true).Sample(t.Context()),
			} {
				if r.State.Unwritable() != c.dead {
					t.Errorf("got %+v", r)
				}
			}
		})
	}
}

func TestWritableSeesADeadDiskAtOnceWithoutItsFile(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	probe := NewWritable(disk.Dir, disk.Path("missing"), false)
	for range 2 {
		if r := probe.Sample(t.Context()); !r.OK() {
			t.Fatalf("at first: %+v", r)
		}
	}
	rigtest.Check(t, disk.Abort())
	if r := probe.Sample(t.Context()); !r.State.Unwritable() {
		t.Errorf("got %+v", r)
	}
}
