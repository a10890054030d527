package jsonlog

import (
	"os"

	"golang.org/x/sys/unix"
)

// lockFrom tells a trim that f's reader needs everything from offset on, until f
// is closed. The engine takes no locks, so it is never held up. Where locks
// fail, a trim costs the reader a gap.
func lockFrom(f *os.File, offset int64) {
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: offset})
	if offset > 0 {
		_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Len: offset})
	}
}

// ReadFrom returns the least offset that a Reader needs, if any has the log open.
func ReadFrom(f *os.File) (offset int64, ok bool) {
	for {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Len: offset} // at first, the whole file
		if unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
			return offset, ok
		}
		offset, ok = lock.Start, true
		if offset == 0 {
			return offset, ok
		}
	}
}
