package tree

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// meterCalls is how many files a Meter looks at in one moment.
	meterCalls = 4
	// MeterTrees is how many trees are worth measuring at once.
	MeterTrees = 64
)

// Taken is the space that something takes where it lies. Each name of a file
// counts for an equal part of it. So a file counts once in any sum of trees,
// and no inode has to be remembered.
type Taken struct {
	Bytes, Inodes uint64
	// Partial reports that some of it was not seen.
	Partial bool
}

// Add counts other in t.
func (t *Taken) Add(other Taken) {
	t.Bytes += other.Bytes
	t.Inodes += other.Inodes
	t.Partial = t.Partial || other.Partial
}

// Meter measures trees for several goroutines. They take turns file by file,
// so that a huge tree cannot use up the time of the others.
type Meter struct{ turns chan struct{} }

// NewMeter returns a Meter.
func NewMeter() *Meter { return &Meter{turns: make(chan struct{}, meterCalls)} }

// Measure returns what name in d takes, or as much as it saw before ctx ended.
func (m *Meter) Measure(ctx context.Context, d *Dir, name string) Taken {
	return m.MeasureChanged(ctx, d, name, time.Time{})
}

// MeasureChanged is Measure for only the files that have changed since a time.
// It goes by ctime, which a program cannot set.
func (m *Meter) MeasureChanged(ctx context.Context, d *Dir, name string, since time.Time) Taken {
	sum := &metered{turns: m.turns, since: since}
	err := d.walk(ctx, name, sum)
	return Taken{
		Bytes: uint64(math.Round(sum.bytes)), Inodes: uint64(math.Round(sum.inodes)),
		Partial: err != nil && !errors.Is(err, ErrMount),
	}
}

// metered is the visitor of one Measure.
type metered struct {
	turns chan struct{}
	// since leaves out what has not changed since then.
	since time.Time

	mu            sync.Mutex
	bytes, inodes float64
}

func (m *metered) add(changed time.Time, blocks, names float64) {
	if changed.Before(m.since) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes += blocks * 512 / names
	m.inodes += 1 / names
}

func (m *metered) file(in *Dir, name string) error {
	var stat unix.Stat_t
	m.turns <- struct{}{} // a channel serves those who wait in order
	err := unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	<-m.turns
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	m.add(time.Unix(stat.Ctim.Unix()), float64(stat.Blocks), float64(max(stat.Nlink, 1)))
	return nil
}

func (m *metered) enter(_ *Dir, stat *unix.Statx_t) {
	m.add(time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)), float64(stat.Blocks), 1)
}

func (*metered) leave(*Dir, string) error { return nil }
func (*metered) denied(*Dir, string) bool { return false }
