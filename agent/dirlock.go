package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
)

var errSecondDaemon = errors.New("another crater-sidecar is already running")

// flock is replaced in tests: no local filesystem refuses locks.
var flock = unix.Flock

// dirLock keeps a second daemon off a folder, which may appear, or be mounted
// over, after this one starts. It writes nothing, so it works on a full disk,
// and it ends with the process.
type dirLock struct{ dir *os.File }

// take locks the folder now at path. One that does not exist is waited for.
func (l *dirLock) take(path string) error {
	if l.dir != nil {
		held, _ := l.dir.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return nil
		}
		l.release()
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	if err = flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		l.dir = dir
		return nil
	}
	dir.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("%w on %s: stop it first, or use `prune`, which is safe beside it", errSecondDaemon, path)
	}
	return fmt.Errorf("%s cannot be locked: %w", path, err)
}

func (l *dirLock) release() {
	if l.dir != nil {
		_ = flock(int(l.dir.Fd()), unix.LOCK_UN) // Close releases it too
		l.dir.Close()
		l.dir = nil
	}
}

// dirLocks are the daemon's locks on its two folders.
type dirLocks struct {
	workspace, state dirLock
	stateWarned      bool
}

// lockState fails only for a second daemon. Any other error is logged once,
// since protecting the host never depends on the state folder.
func (l *dirLocks) lockState(cfg config.Config, log *slog.Logger) error {
	if cfg.StateDir == cfg.Workspace.Path {
		return nil
	}
	err := l.state.take(cfg.StateDir)
	if errors.Is(err, errSecondDaemon) {
		return err
	}
	if err != nil && !l.stateWarned {
		log.Warn("nothing keeps a second daemon off the state folder", "error", err)
	}
	l.stateWarned = err != nil
	return nil
}
