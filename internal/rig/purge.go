package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The settings of crater's own disk watcher.
const (
	PurgeCheckEvery = 30 * time.Second
	// PurgeShare is compared with Usage.CraterShare.
	PurgeShare = 0.80
)

// DiskWatcher is crater's own: when the workspace's disk is at PurgeShare, it
// waits until every worker is between crates and deletes all caches and builds.
type DiskWatcher struct {
	Workspace *Workspace
	// Stream gets its lines.
	Stream io.Writer
	// OnPurge, if set, gets the reading that caused a purge. New crates are not yet
	// held back, so it should be quick.
	OnPurge func(Usage)

	// working is read-locked by each worker that has a crate.
	working sync.RWMutex
}

// BeginCrate waits out a purge, then keeps the next one waiting until EndCrate.
func (d *DiskWatcher) BeginCrate() { d.working.RLock() }

// EndCrate undoes one BeginCrate.
func (d *DiskWatcher) EndCrate() { d.working.RUnlock() }

// Check is one look at the disk, with the purge that it may cause. Crater waits
// PurgeCheckEvery after each. The error is that of a purge that stopped short,
// which crater only logs.
func (d *DiskWatcher) Check(ctx context.Context) error {
	var st syscall.Statfs_t
	u, err := UsageOf(d.Workspace.Dir)
	if err := errors.Join(err, syscall.Statfs(d.Workspace.Dir, &st)); err != nil {
		d.log("WARN", fromWorker, "Failed to check space remaining: "+rustError(err))
		return nil
	}
	d.log("INFO", fromUsage, fmt.Sprintf("%d / %d blocks available in %q", u.Free/st.Bsize, st.Blocks, agentWorkspace))
	usage := fmt.Sprintf("disk usage at %d%%", int(100*u.CraterShare()))
	if u.CraterShare() < PurgeShare {
		d.log("INFO", fromUsage, usage)
		return nil
	}
	if d.OnPurge != nil {
		d.OnPurge(u)
	}
	d.log("WARN", fromUsage, fmt.Sprintf("%s, which is over the threshold of %.0f%%", usage, 100*PurgeShare))
	d.log("WARN", fromWorker, "declaring interest in worker idle")
	d.log("WARN", fromWorker, "declared interest in workers, waiting for everyone to idle")
	d.working.Lock()
	defer d.working.Unlock()
	d.log("WARN", fromWorker, "purging all build dirs and caches")
	indexes, _ := fs.Glob(os.DirFS(d.Workspace.Dir), "cargo-home/registry/index/*/.cache") // the pattern is valid
	caches := append([]string{"cache", "cargo-home/git", "cargo-home/registry/src", "cargo-home/registry/cache"}, indexes...)
	return errors.Join(d.purge(ctx, "caches", append(caches, "cargo-home/.global-cache")...), d.purge(ctx, "build directories", "builds"))
}

// purge removes the paths that exist, and gives up at the first error.
func (d *DiskWatcher) purge(ctx context.Context, what string, paths ...string) error {
	for _, path := range paths {
		info, err := os.Lstat(d.Workspace.Path(path))
		if err != nil {
			continue
		}
		if err := removeStrictly(ctx, d.Workspace.Path(path), info.IsDir()); err != nil {
			d.log("WARN", fromWorker, fmt.Sprintf("failed to purge %s: failed to remove '%s/%s' : %s", what, agentWorkspace, path, rustDebug(err)))
			return err
		}
	}
	return nil
}

func (d *DiskWatcher) log(level, module, text string) {
	fmt.Fprint(d.Stream, StreamLine(time.Now(), level, module, text))
}

// removeStrictly is os.RemoveAll, except that a path that vanishes is an error.
func removeStrictly(ctx context.Context, path string, isDir bool) error {
	if isDir {
		dir, err := os.Open(path) // it stays open meanwhile, as in Rust
		if err != nil {
			return err
		}
		defer dir.Close()
		entries, err := dir.ReadDir(-1)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, e := range entries {
			if err := removeStrictly(ctx, filepath.Join(path, e.Name()), e.IsDir()); err != nil {
				return err
			}
		}
	}
	return os.Remove(path)
}

// rustDebug words err as Rust's {:?} would.
func rustDebug(err error) string {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err.Error()
	}
	kind := "Uncategorized"
	if errno == syscall.ENOENT {
		kind = "NotFound"
	}
	message, _, _ := strings.Cut(rustError(errno), " (os error")
	return fmt.Sprintf("Os { code: %d, kind: %s, message: %q }", int(errno), kind, message)
}
