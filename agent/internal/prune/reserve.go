package prune

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Folder is the daemon's own folder at the top of the workspace, of Docker's
// root and of containerd's. Crater's purge does not reach it.
const Folder = ".crater-sidecar"

// TrashFolder holds entries on their way out. It is in the workspace's Folder.
const TrashFolder = "trash"

// reserveFiles is how many inodes a reserve holds back beside its bytes.
const reserveFiles = 16

// Reserve is space that is set aside on a healthy disk, because some ways of
// freeing a full one need to write first.
type Reserve struct {
	// Path is the main file. Empty ones beside it hold the inodes.
	Path string
}

// ReserveIn returns the reserve of a workspace or an engine's root.
func ReserveIn(root string) Reserve { return Reserve{Path: filepath.Join(root, Folder, "reserve")} }

// open returns the reserve's folder, refusing a link in its place.
func (r Reserve) open() (int, error) {
	return unix.Open(filepath.Dir(r.Path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (r Reserve) name(i int) string {
	if i == 0 {
		return filepath.Base(r.Path)
	}
	return filepath.Base(r.Path) + "." + strconv.Itoa(i)
}

// Size returns the bytes that the reserve holds now.
func (r Reserve) Size() uint64 {
	dir, err := r.open()
	if err != nil {
		return 0
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if unix.Fstatat(dir, r.name(0), &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0
	}
	return uint64(stat.Size)
}

// Make sets aside exactly size bytes, or leaves nothing behind.
func (r Reserve) Make(size uint64) error {
	if r.Size() == size {
		return nil
	}
	if err := r.Release(); err != nil || size == 0 {
		return err
	}
	if err := r.allocate(size); err != nil {
		return errors.Join(fmt.Errorf("make reserve %s: %w", r.Path, err), r.Release())
	}
	return nil
}

func (r Reserve) allocate(size uint64) error {
	if err := os.Mkdir(filepath.Dir(r.Path), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dir, err := r.open()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	// The main file comes last, so a reserve of the right size is whole.
	for i := reserveFiles - 1; i >= 0 && err == nil; i-- {
		var fd int
		if fd, err = unix.Openat(dir, r.name(i), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err != nil {
			return err
		}
		if i == 0 {
			err = unix.Fallocate(fd, 0, 0, int64(size))
		}
		unix.Close(fd)
	}
	return err
}

// Release gives the space back. It needs none itself.
func (r Reserve) Release() error {
	if _, err := r.unlink(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("release reserve %s: %w", r.Path, err)
	}
	return nil
}

// unlink deletes the reserve's files, the main one first, and counts them.
func (r Reserve) unlink() (files uint64, err error) {
	dir, err := r.open()
	if err != nil {
		return 0, err
	}
	defer unix.Close(dir)
	for i := range reserveFiles {
		if err := unix.Unlinkat(dir, r.name(i), 0); err == nil {
			files++
		} else if !errors.Is(err, fs.ErrNotExist) {
			return files, err
		}
	}
	return files, nil
}

// Remove is Release, and also takes away the daemon's folders if they are empty.
func (r Reserve) Remove() error {
	err := r.Release()
	if dir, openErr := r.open(); openErr == nil {
		_ = unix.Unlinkat(dir, TrashFolder, unix.AT_REMOVEDIR)
		unix.Close(dir)
		_ = unix.Rmdir(filepath.Dir(r.Path))
	}
	return err
}
