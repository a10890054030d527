package rig_test

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestDiskFillsAndEmpties(t *testing.T) {
	for _, kind := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		t.Run(string(kind), func(t *testing.T) {
			d := rigtest.Disk(t, rig.DiskOptions{FS: kind, Size: 32 * rig.MiB, Inodes: 500})

			rigtest.Check(t, d.FillTo(0.8))
			if got := rigtest.Usage(t, d).Share(); math.Abs(got-0.8) > 0.01 {
				t.Errorf("share after FillTo(0.8) = %.3f", got)
			}

			rigtest.Check(t, d.Fill())
			if err := rig.WriteFile(d.Path("a"), 8*rig.KiB); !errors.Is(err, syscall.ENOSPC) {
				t.Errorf("write to a full disk: %v", err)
			}
			rigtest.Check(t, d.Unfill())
			rigtest.Check(t, rig.WriteFile(d.Path("a"), rig.MiB))

			rigtest.Check(t, d.FillInodes())
			if u := rigtest.Usage(t, d); u.InodeShare() < 0.98 || u.Share() > 0.5 {
				t.Errorf("after FillInodes: %+v", u)
			}

			rigtest.Check(t, d.Close())
			if _, err := os.Stat(d.Dir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("mount point after Close: %v", err)
			}
		})
	}
}

func TestMissingProgramIsUnavailable(t *testing.T) {
	if err := rig.Need("sh", "no-such-program"); !errors.Is(err, rig.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}
