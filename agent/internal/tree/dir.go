// Package tree measures and removes folders that untrusted code wrote. It works
// from open folders, so it never follows a link or crosses a mount, whatever
// is swapped beneath it.
package tree

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ErrMount reports a folder that is another mount.
var ErrMount = errors.New("another filesystem is mounted there")

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Dir is an open folder.
type Dir struct {
	fd int
	id identity
}

// identity tells folders apart. A bind mount shares its device with the
// original, so the mount's own ID counts too.
type identity struct{ device, mount, inode uint64 }

// anyMount, in a folder that is only measured, admits bind mounts of its device.
const anyMount = 0

func identify(fd int) (identity, *unix.Statx_t, error) {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return identity{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Mnt_id, stat.Ino}, &stat, err
}

// Open opens a folder that the operator named, so links in path are followed.
func Open(path string) (*Dir, error) {
	fd, err := unix.Open(path, dirFlags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	id, _, err := identify(fd)
	if err != nil {
		unix.Close(fd)
		return nil, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	return &Dir{fd: fd, id: id}, nil
}

// Close closes the folder.
func (d *Dir) Close() error { return unix.Close(d.fd) }

// Sub opens a folder below d, by a path of plain names.
func (d *Dir) Sub(path string) (*Dir, error) {
	at := d
	for name := range strings.SplitSeq(path, "/") {
		next, _, err := at.child(name)
		if at != d {
			at.Close()
		}
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		at = next
	}
	return at, nil
}

func (d *Dir) child(name string) (*Dir, *unix.Statx_t, error) {
	if name == ".." {
		return nil, nil, unix.EINVAL
	}
	// A search of a whole filesystem meets other mounts, and opening one that hangs would hang.
	if d.id.mount == anyMount {
		if stat, err := d.peek(name); err == nil && unix.Mkdev(stat.Dev_major, stat.Dev_minor) != d.id.device {
			return nil, nil, ErrMount
		}
	}
	fd, err := unix.Openat(d.fd, name, dirFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, nil, err
	}
	id, stat, err := identify(fd)
	if d.id.mount == anyMount {
		id.mount = anyMount
	}
	if err == nil && (id.device != d.id.device || id.mount != d.id.mount) {
		err = ErrMount
	}
	if err != nil {
		unix.Close(fd)
		return nil, nil, err
	}
	return &Dir{fd: fd, id: id}, stat, nil
}

// peek describes a name without waiting for a remote filesystem that is mounted there.
func (d *Dir) peek(name string) (stat unix.Statx_t, err error) {
	err = unix.Statx(d.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &stat)
	return stat, err
}

// Make opens the folder name in d, and makes it if need be.
func (d *Dir) Make(name string) (*Dir, error) {
	if err := unix.Mkdirat(d.fd, name, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, &fs.PathError{Op: "mkdir", Path: name, Err: err}
	}
	return d.Sub(name)
}

// Names lists d, in no order.
func (d *Dir) Names() ([]string, error) {
	if _, err := unix.Seek(d.fd, 0, 0); err != nil {
		return nil, err
	}
	var names []string
	err := d.each(make([]byte, listBuffer), func(name string, _ byte) bool {
		names = append(names, name)
		return true
	})
	return names, err
}

// Info describes a name itself, not what it links to.
type Info struct {
	Dir, Regular      bool
	Inode             uint64
	Modified, Changed time.Time
}

// Stat describes a name in d.
func (d *Dir) Stat(name string) (Info, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(d.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return Info{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return Info{
		Dir: stat.Mode&unix.S_IFMT == unix.S_IFDIR, Regular: stat.Mode&unix.S_IFMT == unix.S_IFREG,
		Inode:    stat.Ino,
		Modified: time.Unix(stat.Mtim.Unix()), Changed: time.Unix(stat.Ctim.Unix()),
	}, nil
}

// Stat describes a path. Links before its last name are followed.
func Stat(path string) (Info, error) { return (&Dir{fd: unix.AT_FDCWD}).Stat(path) }

// OpenFile opens a regular file in d for reading.
func (d *Dir) OpenFile(name string) (*os.File, error) {
	if info, err := d.Stat(name); err != nil || !info.Regular {
		return nil, errors.Join(err, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid})
	}
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Rename moves a name, whole and at once, to a name that does not exist yet.
func (d *Dir) Rename(name string, to *Dir, newName string) error {
	err := unix.Renameat2(d.fd, name, to.fd, newName, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // a filesystem without the flag
		err = unix.Renameat(d.fd, name, to.fd, newName)
	}
	if err != nil {
		return &fs.PathError{Op: "rename", Path: name, Err: err}
	}
	return nil
}

// RemoveEmpty removes the folder name if nothing is in it.
func (d *Dir) RemoveEmpty(name string) bool {
	return unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR) == nil
}

// FreesLate reports a filesystem that shows freed space only a moment later.
func (d *Dir) FreesLate() bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(d.fd, &stat) == nil && (stat.Type == unix.XFS_SUPER_MAGIC || stat.Type == unix.BTRFS_SUPER_MAGIC)
}
