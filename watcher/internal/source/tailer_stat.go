package source

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// fileStat is what statx says of a file.
type fileStat struct {
	// key outlives a rename and a reboot, but not the reuse of an inode.
	key                    string
	size, changed, written int64
	kind                   uint16
	deleted                bool
}

func statx(dir int, path string, flags int) (fileStat, error) {
	var x unix.Statx_t
	if err := unix.Statx(dir, path, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x); err != nil {
		return fileStat{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	created := int64(unix.Mkdev(x.Dev_major, x.Dev_minor))
	if x.Mask&unix.STATX_BTIME != 0 {
		created = x.Btime.Sec*1e9 + int64(x.Btime.Nsec)
	}
	return fileStat{
		key: fmt.Sprintf("%x.%x", x.Ino, created), size: int64(x.Size), changed: x.Ctime.Sec*1e9 + int64(x.Ctime.Nsec),
		written: x.Mtime.Sec*1e9 + int64(x.Mtime.Nsec), kind: x.Mode & unix.S_IFMT, deleted: x.Nlink == 0,
	}, nil
}

func statPath(path string) (fileStat, error) { return statx(unix.AT_FDCWD, path, 0) }
func statFile(f *os.File) (fileStat, error)  { return statx(int(f.Fd()), "", unix.AT_EMPTY_PATH) }

// openFile does not block, even if a pipe has taken the file's place.
func openFile(path string) (*os.File, fileStat, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fileStat{}, err
	}
	stat, err := statFile(f)
	if err == nil && stat.kind != unix.S_IFREG {
		err = fs.ErrNotExist
	}
	if err != nil {
		f.Close()
		return nil, fileStat{}, err
	}
	return f, stat, nil
}
