package tree

import (
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Truncate empties every file under name in d, and returns the bytes that they took.
// Unlike a removal, it frees the space of a file that is open, or that an overlay has seen.
func (d *Dir) Truncate(ctx context.Context, name string) (uint64, error) {
	var t truncator
	err := d.walk(ctx, name, &t)
	return t.bytes.Load(), err
}

type truncator struct{ bytes atomic.Uint64 }

func (t *truncator) file(in *Dir, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Blocks == 0 {
		return nil
	}
	fd, err := unix.Openat(in.fd, name, unix.O_WRONLY|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	t.bytes.Add(uint64(stat.Blocks) * 512)
	return unix.Close(fd)
}

func (*truncator) enter(*Dir, *unix.Statx_t) bool { return true }
func (*truncator) leave(*Dir, string) error       { return nil }
func (*truncator) denied(*Dir, string) bool       { return false }
