package cargolock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// ErrBusy reports a cargo that may be using entries which no lockfile lists.
var ErrBusy = errors.New("a cargo on the host is still at work")

// settleLimit bounds the wait for cargo, during which no job can fetch.
const settleLimit = 3 * time.Second

// Settle makes every job's lockfile complete, for a caller that holds the lock.
//
// Cargo lets go of the lock between resolving and downloading, and writes the
// refreshed lockfile in that gap. So Settle waits until every cargo of this
// home has exited or is queued on the lock. It also takes the mutate lock,
// which a build outside any sandbox holds. That one comes second and is only
// tried, so no order of locking can deadlock.
func (l *Lock) Settle(ctx context.Context) (release func(), err error) {
	deadline := time.Now().Add(settleLimit)
	for wait := time.Millisecond; ; wait = min(2*wait, 50*time.Millisecond) {
		release, err = l.trySettle()
		if !errors.Is(err, ErrBusy) || time.Now().After(deadline) {
			return release, err
		}
		if !pause.For(ctx, wait) {
			return nil, ctx.Err()
		}
	}
}

func (l *Lock) trySettle() (release func(), err error) {
	cargos, err := l.cargos()
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	if len(cargos) > 0 {
		queued, err := l.Queued()
		if err != nil {
			return nil, err
		}
		for _, pid := range cargos {
			if !slices.Contains(queued, pid) {
				return nil, fmt.Errorf("%w (process %d)", ErrBusy, pid)
			}
		}
	}
	file, err := openLock(filepath.Join(l.home, mutateLock))
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	if err = flock(file, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		return nil, fmt.Errorf("%w (it holds %s)", ErrBusy, mutateLock)
	}
	return func() { unlock(file) }, nil
}

// AwaitWriters is Settle for a dry run, which must not take the lock. It waits
// until each process that may be writing to cargo-home now has exited or is queued
// on the lock, and returns ErrBusy if one has not in time.
func (l *Lock) AwaitWriters(ctx context.Context) error {
	writers, err := l.writers()
	for deadline := time.Now().Add(settleLimit); err == nil && len(writers) > 0; {
		if time.Now().After(deadline) || !pause.For(ctx, 50*time.Millisecond) {
			return fmt.Errorf("%w (process %d)", ErrBusy, writers[0])
		}
		var still []int
		still, err = l.writers()
		writers = slices.DeleteFunc(writers, func(pid int) bool { return !slices.Contains(still, pid) })
	}
	return err
}

// writers lists the cargos that are not queued, and whoever has the lock but a
// daemon's hold.
func (l *Lock) writers() ([]int, error) {
	pids, err := l.cargos()
	holders, queued, _ := l.lockers() // without a lock file there are none
	own, _ := os.ReadFile("/proc/self/comm")
	for _, pid := range holders {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); !bytes.Equal(name, own) {
			pids = append(pids, pid)
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(queued, pid) }), err
}

// Queued lists the processes that wait for the download lock.
func (l *Lock) Queued() ([]int, error) {
	_, queued, err := l.lockers()
	return queued, err
}

// lockers lists the other processes that have the download lock, and that wait for it.
func (l *Lock) lockers() (holders, queued []int, err error) {
	info, err := os.Stat(filepath.Join(l.home, downloadLock))
	if err != nil {
		return nil, nil, err
	}
	locks, err := os.ReadFile("/proc/locks")
	if err != nil {
		return nil, nil, err
	}
	// On btrfs and overlayfs the device differs from stat's. Where it differs, the lock
	// may also be on another filesystem's file, so the process's open files decide.
	stat := info.Sys().(*syscall.Stat_t)
	inode := ":" + strconv.FormatUint(stat.Ino, 10)
	exact := fmt.Sprintf("%02x:%02x%s", unix.Major(stat.Dev), unix.Minor(stat.Dev), inode)
	for line := range strings.Lines(string(locks)) {
		// 7: -> FLOCK ADVISORY WRITE 4321 07:00:13 0 EOF
		f := strings.Fields(strings.Replace(line, "->", "", 1))
		if len(f) <= 5 || f[1] != "FLOCK" || !strings.HasSuffix(f[5], inode) {
			continue
		}
		switch pid, err := strconv.Atoi(f[4]); {
		case err != nil || pid == os.Getpid() || (f[5] != exact && lacksFile(pid, info)):
		case strings.Contains(line, "->"):
			queued = append(queued, pid)
		default:
			holders = append(holders, pid)
		}
	}
	return holders, queued, nil
}

// lacksFile reports a process that is seen not to have the file open.
func lacksFile(pid int, file fs.FileInfo) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	open, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(open, func(fd fs.DirEntry) bool {
		theirs, err := os.Stat(dir + fd.Name())
		return errors.Is(err, fs.ErrPermission) || os.SameFile(file, theirs)
	})
}

// cargos lists the processes that could be rewriting a job's lockfile.
func (l *Lock) cargos() ([]int, error) {
	procs, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	home, err := os.Stat(l.home)
	if err != nil {
		return nil, err
	}
	var pids []int
	for _, proc := range procs {
		if name, _ := proc.Comm(); name == "cargo" && l.mayRewrite(proc, home) {
			pids = append(pids, proc.PID)
		}
	}
	return pids, nil
}

func (l *Lock) mayRewrite(proc procfs.Proc, home fs.FileInfo) bool {
	args, _ := proc.CmdLine()
	if slices.Contains(args, "--frozen") || slices.Contains(args, "--locked") {
		return false
	}
	environ, err := proc.Environ()
	if err != nil {
		// Another user's cargo cannot write to a home that a plain user owns.
		// For root, a process that cannot be read may be anything.
		return errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0
	}
	cwd, _ := proc.Cwd()
	for _, variable := range environ {
		path, ok := strings.CutPrefix(variable, "CARGO_HOME=")
		if !ok {
			continue
		}
		// The agent is in a container, where the home has another path.
		base := "root"
		if !filepath.IsAbs(path) {
			base = "cwd"
		}
		path = fmt.Sprintf("/proc/%d/%s/%s", proc.PID, base, path)
		if theirs, err := os.Stat(path); err == nil && os.SameFile(home, theirs) {
			var mount unix.Statfs_t
			return unix.Statfs(path, &mount) != nil || mount.Flags&unix.ST_RDONLY == 0 // a sandbox's is read-only
		}
	}
	return strings.HasPrefix(cwd, filepath.Join(filepath.Dir(l.home), rustwide.Builds)+"/")
}

// SeesHost reports whether this process can see every cargo on the machine:
// it is in the first PID namespace, or in that of a whole booted system.
func SeesHost() bool {
	const firstNamespace = "pid:[4026531836]"
	if own, err := os.Readlink("/proc/self/ns/pid"); err == nil && own == firstNamespace {
		return true
	}
	first, _ := os.ReadFile("/proc/1/comm")
	return string(first) == "systemd\n"
}
