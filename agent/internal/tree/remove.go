package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Remove deletes name in d, with all that is below it on the same mount. It
// needs no free space, removes what it can, and returns the first error.
func (d *Dir) Remove(ctx context.Context, name string) error {
	if err := d.walk(ctx, name, remover{root: os.Geteuid() == 0}); err != nil {
		return &fs.PathError{Op: "remove", Path: name, Err: err}
	}
	return nil
}

// remover opens up read-only folders, which only stop users other than root.
type remover struct{ root bool }

func (remover) file(in *Dir, name string) error { return unix.Unlinkat(in.fd, name, 0) }

func (r remover) enter(dir *Dir, stat *unix.Statx_t) {
	if !r.root && stat.Mode&0o700 != 0o700 {
		_ = unix.Fchmod(dir.fd, 0o700) // a failure shows when its contents stay
	}
}

func (remover) leave(in *Dir, name string) error {
	err := unix.Unlinkat(in.fd, name, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.EBUSY) {
		return ErrMount
	}
	return err
}

func (r remover) denied(in *Dir, name string) bool {
	return !r.root && unix.Fchmodat(in.fd, name, 0o700, 0) == nil
}
