package tree

import (
	"context"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"
)

// Size is an amount of a filesystem: what something takes, or what removing it frees.
type Size struct {
	Bytes, Inodes uint64
	// Shared is the bytes that a removal would not free, since a hard link elsewhere keeps them.
	Shared uint64
	// Partial reports that a Meter did not see all of it.
	Partial bool
}

// Add counts other in s.
func (s *Size) Add(other Size) {
	s.Bytes += other.Bytes
	s.Inodes += other.Inodes
	s.Shared += other.Shared
	s.Partial = s.Partial || other.Partial
}

// Tally measures several trees that would be removed together. A file with
// several names counts for the tree that holds the last of them.
type Tally struct {
	mu    sync.Mutex
	size  Size
	links map[uint64]uint64 // names seen, by inode, of files with more to come
}

// Add measures name in d, and returns what its removal frees once the trees
// added before are gone. With an error, the size is that of what was readable.
func (t *Tally) Add(ctx context.Context, d *Dir, name string) (Size, error) {
	before := t.size
	err := d.walk(ctx, name, t)
	if err != nil {
		err = &fs.PathError{Op: "measure", Path: name, Err: err}
	}
	return Size{Bytes: t.size.Bytes - before.Bytes, Inodes: t.size.Inodes - before.Inodes, Shared: t.size.Shared}, err
}

// Measure returns what removing name in d frees.
func (d *Dir) Measure(ctx context.Context, name string) (Size, error) {
	return new(Tally).Add(ctx, d, name)
}

func (t *Tally) file(in *Dir, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	bytes := uint64(stat.Blocks) * 512
	t.mu.Lock()
	defer t.mu.Unlock()
	if stat.Nlink > 1 {
		if t.links == nil {
			t.links = map[uint64]uint64{}
		}
		t.links[stat.Ino]++
		if t.links[stat.Ino] == 1 {
			t.size.Shared += bytes
		}
		if t.links[stat.Ino] < uint64(stat.Nlink) { //nolint:unconvert // 32 bits on arm64
			return nil
		}
		delete(t.links, stat.Ino)
		t.size.Shared -= min(bytes, t.size.Shared)
	}
	t.size.Bytes += bytes
	t.size.Inodes++
	return nil
}

func (t *Tally) enter(_ *Dir, stat *unix.Statx_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.size.Bytes += stat.Blocks * 512
	t.size.Inodes++
	return true
}

func (*Tally) leave(*Dir, string) error { return nil }
func (*Tally) denied(*Dir, string) bool { return false }
