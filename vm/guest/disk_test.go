//go:build vm

package guest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// disk is a mount point.
type disk string

const (
	rootDisk      disk = "/"
	workspaceDisk disk = "/var/lib/crater-agent-workspace"
)

// fillerDir holds somebody else's data, which the daemon may not remove.
func (d disk) fillerDir() string { return filepath.Join(string(d), "filler") }

func (d disk) usage(t *testing.T) rig.Usage {
	t.Helper()
	unix.Sync()
	u, err := rig.UsageOf(string(d))
	rigtest.Check(t, err)
	return u
}

func (d disk) grow(t *testing.T, size int64) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll(d.fillerDir(), 0o755))
	f, err := os.CreateTemp(d.fillerDir(), "")
	rigtest.Check(t, err)
	defer f.Close()
	run(t, "fallocate", "--length", strconv.FormatInt(size, 10), f.Name())
}

// fillTo adds filler until df shows this share.
func (d disk) fillTo(t *testing.T, share float64) {
	t.Helper()
	u := d.usage(t)
	d.grow(t, int64(share*float64(u.Total))-u.Used())
}

// fill adds filler up to the last block.
func (d disk) fill(t *testing.T) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll(d.fillerDir(), 0o755))
	rigtest.Check(t, rig.FillDir(d.fillerDir()))
}

func (d disk) unfill(t *testing.T) {
	t.Helper()
	rigtest.Check(t, os.RemoveAll(d.fillerDir()))
	unix.Sync()
}
