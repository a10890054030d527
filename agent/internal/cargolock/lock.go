// Package cargolock takes cargo's package-cache locks. While they are held no
// job can fetch, and so none can start to use anything new.
package cargolock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	downloadLock = ".package-cache"
	mutateLock   = ".package-cache-mutate"
)

// ErrNoLockFile reports a disk too full to make the lock file. No cargo can
// make it either, so none can fetch until something is freed.
var ErrNoLockFile = errors.New("cargo's lock file is missing and the disk is too full to make it")

// Lock is the download lock of one cargo home. Its users in one process share
// it, so a prune goes on during a hold.
type Lock struct {
	home string

	mu      sync.Mutex
	users   int
	current *request
}

// request is one wait in the kernel's queue, and the lock once it is granted.
// Polling would starve behind busy workers.
type request struct {
	done chan struct{}
	// Once done is closed, one of these is set.
	release func()
	err     error
}

// New returns the lock of the cargo home at the given path, not yet taken.
func New(home string) *Lock { return &Lock{home: home} }

// Acquire waits for the lock. Call release once.
func (l *Lock) Acquire(ctx context.Context) (release func(), err error) {
	l.mu.Lock()
	l.users++
	if l.current == nil {
		l.current = &request{done: make(chan struct{})}
		go l.wait(l.current)
	}
	req := l.current
	l.mu.Unlock()

	select {
	case <-req.done:
		err = req.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		l.leave()
		return nil, err
	}
	return l.leave, nil
}

func (l *Lock) wait(req *request) {
	release, err := l.take()
	l.mu.Lock()
	defer l.mu.Unlock()
	if req.release, req.err = release, err; err != nil {
		l.current = nil
	}
	l.dropIfUnused()
	close(req.done)
}

// take blocks until it has the lock, and bounds the time for which it may be kept.
func (l *Lock) take() (release func(), err error) {
	file, err := lockDownloads(l.Path())
	if err != nil {
		return nil, err
	}
	stopTimer, err := startKillTimer()
	if err != nil {
		unlock(file)
		return nil, err
	}
	return func() {
		unlock(file)
		stopTimer()
	}, nil
}

func (l *Lock) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users--
	l.dropIfUnused()
}

func (l *Lock) dropIfUnused() {
	req := l.current
	if l.users == 0 && req != nil && req.release != nil {
		req.release()
		l.current = nil
	}
}

func lockDownloads(path string) (*os.File, error) {
	for {
		file, err := openLock(path)
		if errors.Is(err, fs.ErrNotExist) {
			file, err = createLock(path)
		}
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if err = flock(file, unix.LOCK_EX); err != nil {
			file.Close()
			return nil, err
		}
		// A lock on a file that was replaced meanwhile stops nobody.
		held, _ := file.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return file, nil
		}
		unlock(file)
	}
}

func openLock(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// createLock makes the file for the owner of its folder, who must write it.
func createLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return nil, ErrNoLockFile
	}
	if err != nil {
		return nil, err
	}
	err = file.Chmod(0o644)
	if home, statErr := os.Stat(filepath.Dir(path)); statErr == nil && err == nil && os.Geteuid() == 0 {
		owner := home.Sys().(*syscall.Stat_t)
		err = file.Chown(int(owner.Uid), int(owner.Gid))
	}
	if err != nil {
		file.Close()
		return nil, errors.Join(err, os.Remove(path))
	}
	return file, nil
}

func flock(file *os.File, how int) error {
	for {
		err := unix.Flock(int(file.Fd()), how)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("lock %s: %w", file.Name(), err)
		}
	}
}

// unlock does not rely on Close: a child between fork and exec shares the lock.
func unlock(file *os.File) {
	_ = flock(file, unix.LOCK_UN) // Close releases it too
	file.Close()
}

// Path returns the lock's file.
func (l *Lock) Path() string { return filepath.Join(l.home, downloadLock) }
