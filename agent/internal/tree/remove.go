package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Remove deletes name in d, with all that is below it on the same mount. It
// needs no free space, removes what it can, and returns the first error. The
// size is what this call freed, whether or not it finished.
func (d *Dir) Remove(ctx context.Context, name string) (Size, error) {
	r := &remover{root: os.Geteuid() == 0}
	err := d.walk(ctx, name, r)
	if err != nil {
		err = &fs.PathError{Op: "remove", Path: name, Err: err}
	}
	return Size{Bytes: r.bytes.Load(), Inodes: r.inodes.Load()}, err
}

// remover opens up read-only folders, which only stop users other than root.
type remover struct {
	root          bool
	bytes, inodes atomic.Uint64
}

// hardLinks makes the names of one file go in turn, so that one is seen to be the last.
var hardLinks sync.Mutex

func (r *remover) unlink(in *Dir, name string, flags int) error {
	var stat unix.Stat_t
	statErr := unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if flags == 0 && stat.Nlink > 1 {
		hardLinks.Lock()
		defer hardLinks.Unlock()
		statErr = unix.Fstatat(in.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	err := unix.Unlinkat(in.fd, name, flags)
	if err == nil && statErr == nil && (flags == unix.AT_REMOVEDIR || stat.Nlink == 1) {
		r.bytes.Add(uint64(stat.Blocks) * 512)
		r.inodes.Add(1)
	}
	return err
}

func (r *remover) file(in *Dir, name string) error { return r.unlink(in, name, 0) }

func (r *remover) enter(dir *Dir, stat *unix.Statx_t) bool {
	if !r.root && stat.Mode&0o700 != 0o700 {
		_ = unix.Fchmod(dir.fd, 0o700) // a failure shows when its contents stay
	}
	return true
}

func (r *remover) leave(in *Dir, name string) error {
	err := r.unlink(in, name, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.EBUSY) {
		return ErrMount
	}
	return err
}

func (r *remover) denied(in *Dir, name string) bool {
	return !r.root && unix.Fchmodat(in.fd, name, 0o700, 0) == nil
}
