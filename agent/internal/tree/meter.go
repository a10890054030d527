package tree

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// meterCalls is how many files a Meter looks at in one moment.
	meterCalls = 4
	// meterTrees is how many trees are worth measuring at once.
	meterTrees = 64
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

// SideBySide runs walks at once, so that a huge tree leaves time for the rest, and returns their results.
func SideBySide[T any](walks []func() T) []T {
	results := make([]T, len(walks))
	var group errgroup.Group
	group.SetLimit(meterTrees)
	for i, walk := range walks {
		group.Go(func() error {
			results[i] = walk()
			return nil
		})
	}
	_ = group.Wait() // none fails
	return results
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
	skipped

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
	if stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 && !m.skips(&stat) { // a file that is mounted here lies elsewhere
		m.add(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)), float64(stat.Blocks), float64(max(stat.Nlink, 1)))
	}
	return nil
}

func (m *metered) enter(_ *Dir, stat *unix.Statx_t) bool {
	if m.skips(stat) {
		return false
	}
	m.add(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)), float64(stat.Blocks), 1)
	return true
}

func (*metered) leave(*Dir, string) error { return nil }
func (*metered) denied(*Dir, string) bool { return false }
