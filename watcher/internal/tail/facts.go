package tail

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// facts is what statx says of a file.
type facts struct {
	// key outlives a rename and a reboot, but not the reuse of an inode.
	key                    string
	size, changed, written int64
	kind                   uint16
	deleted                bool
}

func statx(dir int, path string, flags int) (facts, error) {
	var x unix.Statx_t
	if err := unix.Statx(dir, path, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x); err != nil {
		return facts{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	born := int64(unix.Mkdev(x.Dev_major, x.Dev_minor))
	if x.Mask&unix.STATX_BTIME != 0 {
		born = x.Btime.Sec*1e9 + int64(x.Btime.Nsec)
	}
	return facts{
		key: fmt.Sprintf("%x.%x", x.Ino, born), size: int64(x.Size), changed: x.Ctime.Sec*1e9 + int64(x.Ctime.Nsec),
		written: x.Mtime.Sec*1e9 + int64(x.Mtime.Nsec), kind: x.Mode & unix.S_IFMT, deleted: x.Nlink == 0,
	}, nil
}

func statPath(path string) (facts, error) { return statx(unix.AT_FDCWD, path, 0) }
func statFile(f *os.File) (facts, error)  { return statx(int(f.Fd()), "", unix.AT_EMPTY_PATH) }

// openFile does not block, even if a pipe has taken the file's place.
func openFile(path string) (*os.File, facts, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, facts{}, err
	}
	now, err := statFile(f)
	if err == nil && now.kind != unix.S_IFREG {
		err = fs.ErrNotExist
	}
	if err != nil {
		f.Close()
		return nil, facts{}, err
	}
	return f, now, nil
}
