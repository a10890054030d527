package probes

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	writableLimit = 5 * time.Second
	// trialEvery spaces the real writes to a healthy filesystem.
	trialEvery = 30 * time.Second
)

// NewWritable returns a probe of whether the filesystem of dir takes writes, which
// statfs does not show. It is cheap enough for ten samples a second: most only open
// file for writing, and write nothing. Without that file they make an empty one that has
// no name, and so leaves nothing behind. Every half minute, and after a failure, it
// writes a block to such a file.
//
// Making one keeps the process from exiting while the filesystem is frozen. With
// openOnly it is left out.
func NewWritable(dir, file string, openOnly bool) *Probe[struct{}] {
	var wroteAt time.Time // a Probe runs one read at a time
	return newProbe(writableLimit, func(context.Context) (struct{}, error) {
		err := openForWriting(file)
		if err != nil && !isDead(err) && !openOnly {
			err = WriteNameless(dir, 0)
		}
		if !isDead(err) {
			err = nil
		}
		if !openOnly && (err != nil || time.Since(wroteAt) >= trialEvery) {
			wroteAt = time.Time{}
			if err = WriteNameless(dir, 512); !isDead(err) {
				wroteAt = time.Now()
			}
		}
		switch {
		case errors.Is(err, unix.EROFS) && onlyMountIsReadOnly(dir):
			err = stateError{StateDenied, err}
		case errors.Is(err, unix.EROFS):
			err = stateError{StateReadOnly, err}
		case isDead(err):
			err = stateError{StateBroken, err}
		}
		return struct{}{}, err
	})
}

func isDead(err error) bool {
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && slices.Contains([]unix.Errno{unix.EROFS, unix.EIO, unix.EUCLEAN, unix.EBADMSG, unix.ENOTCONN, unix.ESTALE}, errno)
}

func openForWriting(file string) error {
	fd, err := unix.Open(file, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// WriteNameless writes a file that has no name, and so leaves nothing in dir.
func WriteNameless(dir string, size int) error {
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) { // the kernel has checked for a read-only mount by then
		return nil
	}
	if err == nil {
		_, err = unix.Write(fd, make([]byte, size))
		unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}

// onlyMountIsReadOnly reports a filesystem that is closed to this process and open
// to others, as under a unit's ReadOnlyPaths.
func onlyMountIsReadOnly(dir string) bool {
	dir, _ = filepath.EvalSymlinks(dir) // the write has just found it
	mounts, _ := mountinfo.GetMounts(mountinfo.ParentsFilter(dir))
	var top *mountinfo.Info
	for _, m := range mounts {
		if holds := strings.HasPrefix(dir+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/"); holds && (top == nil || len(m.Mountpoint) >= len(top.Mountpoint)) {
			top = m
		}
	}
	return top != nil && strings.HasPrefix(top.Options, "ro") && strings.HasPrefix(top.VFSOptions, "rw")
}
