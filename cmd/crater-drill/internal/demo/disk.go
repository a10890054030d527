package demo

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// The daemon's default marks for a workspace.
const (
	highMark = 0.75
	lowMark  = 0.65
)

const (
	diskSize = 64 * rig.MiB
	// budget is the size of the disk that a folder stands in for.
	budget = 40 * rig.MiB
)

// disk is where the workspace lives: a real filesystem, or a folder with a budget.
type disk struct {
	io.Closer
	dir, about string
	// freeAtStart is what the folder's filesystem had free. It is zero for a real disk.
	freeAtStart int64
}

func (d disk) real() bool { return d.freeAtStart == 0 }

func newDisk() (disk, error) {
	var why error
	for _, fs := range []rig.FS{rig.Ext4, rig.Tmpfs} {
		d, err := rig.NewDisk(rig.DiskOptions{FS: fs, Size: diskSize})
		if err == nil {
			return disk{Closer: d, dir: d.Dir, about: fmt.Sprintf("a real %s filesystem of %s", fs, size(diskSize))}, nil
		}
		if why = err; !errors.Is(err, rig.ErrUnavailable) {
			return disk{}, err
		}
	}
	return newFolder(why)
}

func newFolder(why error) (disk, error) {
	// Other programs' writes would count against the budget, and few write here.
	const quiet = "/dev/shm"
	parent := os.TempDir()
	if u, err := rig.UsageOf(quiet); err == nil && u.Free > budget+budget/4 {
		parent = quiet
	}
	scratch, err := rig.NewScratchIn(parent)
	if err != nil {
		if scratch, err = rig.NewScratch(); err != nil {
			return disk{}, err
		}
	}
	u, err := rig.UsageOf(scratch.Dir)
	if err == nil && u.Free <= budget {
		err = fmt.Errorf("%s needs %s free", scratch.Dir, size(budget))
	}
	if err != nil {
		return disk{}, errors.Join(err, scratch.Close())
	}
	about := fmt.Sprintf("STAND-IN: a folder with a budget of %s, for want of a small disk (%s)", size(budget), reason(why))
	return disk{Closer: scratch, dir: scratch.Dir, about: about, freeAtStart: u.Free}, nil
}

func (d disk) usage() (rig.Usage, error) {
	u, err := rig.UsageOf(d.dir)
	if d.real() {
		return u, err
	}
	return rig.Usage{Total: budget, Free: min(max(budget-(d.freeAtStart-u.Free), 0), budget)}, err
}

// config is the daemon's. Nothing is old enough for the default min_age in a
// demo, and a folder has its marks as free space on the filesystem it is in.
func (d disk) config(webhook string) string {
	config := "[workspace]\nmin_age = \"0s\"\n"
	if !d.real() {
		free := func(share float64) string {
			return fmt.Sprintf("%dKiB free", (d.freeAtStart-int64(share*budget))/rig.KiB)
		}
		config += fmt.Sprintf("high = %q\nlow = %q\nreserve = \"0B\"\n[hold]\nenabled = false\n", free(highMark), free(lowMark))
	}
	return config + fmt.Sprintf("[[alert]]\nurl = %q\nformat = \"json\"\nmin_severity = \"info\"\n", webhook)
}
