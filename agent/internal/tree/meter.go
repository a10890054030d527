package tree

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// meterCalls is how many files a Meter looks at in one moment.
	meterCalls = 4
	// MeterTrees is how many trees are worth measuring at once.
	MeterTrees = 64
	// ClockLag is how far the clock that dates files may be behind.
	ClockLag = 20 * time.Millisecond
)

// Meter measures the space that trees take where they lie. Each name of a file counts for an
// equal part of it. So a file counts once in any sum of trees, and no inode has to be remembered.
//
// Goroutines that share a Meter take turns file by file, so that a huge tree cannot use up the
// time of the others.
type Meter struct{ turns chan struct{} }

// NewMeter returns a Meter.
func NewMeter() *Meter { return &Meter{turns: make(chan struct{}, meterCalls)} }

// Measure returns what name in d takes, or as much as it saw before ctx ended.
func (m *Meter) Measure(ctx context.Context, d *Dir, name string) Size {
	return m.MeasureChanged(ctx, d, name, time.Time{}, time.Time{})
}

// MeasureChanged is Measure for only the files that last changed between two times, of which
// a zero one is no limit. It goes by ctime, which a program cannot set.
func (m *Meter) MeasureChanged(ctx context.Context, d *Dir, name string, since, until time.Time) Size {
	return (&metered{turns: m.turns, since: since, until: until}).measure(ctx, d, name)
}

// MeasurePath is Measure for a folder that may be missing, or on another device. It then takes nothing.
func (m *Meter) MeasurePath(ctx context.Context, path string, device uint64) Size {
	dir, err := Open(path)
	if err != nil {
		return Size{Partial: !errors.Is(err, fs.ErrNotExist)}
	}
	defer dir.Close()
	if dir.id.device != device {
		return Size{}
	}
	return m.Measure(ctx, dir, ".")
}

// MeasureExcept measures the filesystem at root, but for some of its folders and its bind mounts.
func (m *Meter) MeasureExcept(ctx context.Context, root string, folders []string, mountIDs []uint64) Size {
	dir, err := Open(root)
	if err != nil {
		return Size{Partial: true}
	}
	defer dir.Close()
	dir.id.mount = anyMount // a hardened service sees /usr and more as bind mounts
	sum := &metered{turns: m.turns, skipMounts: mountIDs}
	for _, folder := range folders {
		var stat unix.Stat_t
		if unix.Stat(folder, &stat) == nil && stat.Dev == dir.id.device {
			sum.skipInodes = append(sum.skipInodes, stat.Ino)
		}
	}
	return sum.measure(ctx, dir, ".")
}

func (m *metered) measure(ctx context.Context, d *Dir, name string) Size {
	err := d.walk(ctx, name, m)
	return Size{
		Bytes: uint64(math.Round(m.bytes)), Inodes: uint64(math.Round(m.inodes)),
		Partial: err != nil && !errors.Is(err, ErrMount),
	}
}

// metered is the visitor of one Measure.
type metered struct {
	turns chan struct{}
	// These are as in MeasureChanged.
	since, until time.Time
	// These leave out folders.
	skipInodes, skipMounts []uint64

	mu            sync.Mutex
	bytes, inodes float64
}

func (m *metered) add(changed time.Time, blocks, names float64) {
	if changed.Before(m.since) || !m.until.IsZero() && changed.After(m.until) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes += blocks * 512 / names
	m.inodes += 1 / names
}

func (m *metered) file(in *Dir, name string) error {
	m.turns <- struct{}{} // a channel serves those who wait in order
	stat, err := in.peek(name)
	<-m.turns
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 { // or it lies elsewhere
		m.add(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)), float64(stat.Blocks), float64(max(stat.Nlink, 1)))
	}
	return nil
}

func (m *metered) enter(_ *Dir, stat *unix.Statx_t) bool {
	if slices.Contains(m.skipInodes, stat.Ino) || slices.Contains(m.skipMounts, stat.Mnt_id) {
		return false
	}
	m.add(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)), float64(stat.Blocks), 1)
	return true
}

func (*metered) leave(*Dir, string) error { return nil }
func (*metered) denied(*Dir, string) bool { return false }
