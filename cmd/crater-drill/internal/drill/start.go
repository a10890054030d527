package drill

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite" // cargo's .global-cache

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// start is the state of a host when a run begins.
type start struct {
	// workspaceShare and bootShare are how full the disks are, as df counts. What
	// targets and cache do not take is data that no policy may remove.
	workspaceShare, bootShare float64
	// workspaceRoom and bootRoom, if set, replace the share: they are the bytes that root can still write.
	workspaceRoom, bootRoom int64
	targets                 targets
	cache                   cache
	images                  images
}

// targets are left by earlier jobs. The second toolchain's come first, since
// those are idle when a run begins.
type targets struct {
	count int
	// size and files are each one's.
	size  int64
	files int
}

// cache is dependencies from the registry that no crate of the run needs.
type cache struct {
	entries int
	size    int64
}

const (
	targetAge = time.Minute
	cacheAge  = 3 * time.Hour
)

// fillWorkspace brings the workspace to its start, with nothing of it in memory.
// earlier is a crate whose dependencies should be in the cache.
func (h *host) fillWorkspace(ctx context.Context, s start, earlier rig.Crate) error {
	if err := h.fetch(ctx, earlier); err != nil {
		return err
	}
	empty, err := h.work.Usage()
	if err != nil {
		return err
	}
	if err := h.plant(ctx, s); err != nil {
		return err
	}
	planted, err := h.work.Usage()
	if err := errors.Join(err, fill(h.work, s.workspaceShare, s.workspaceRoom), h.work.DropCaches()); err != nil {
		return err
	}
	filled, err := h.work.Usage()
	h.fixedBytes, h.oldTargetBytes = filled.Used()-(planted.Used()-empty.Used()), s.targets.size
	return err
}

func fill(d *rig.Disk, share float64, room int64) error {
	if room > 0 {
		return d.Leave(room)
	}
	return d.FillTo(share)
}

// fetch has cargo download c's dependencies, which also makes its database.
func (h *host) fetch(ctx context.Context, c rig.Crate) error {
	w, err := rig.NewWorker(ctx, rig.WorkerOptions{Workspace: h.workspace, Upstream: h.upstream, Sandbox: rig.SandboxNone})
	if err != nil {
		return err
	}
	return errors.Join(w.Prepare(ctx, c).Err(), os.RemoveAll(w.SourceDir()))
}

func (h *host) plant(parent context.Context, s start) error {
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(runtime.NumCPU())
	for i := range s.targets.count {
		name := fmt.Sprintf("worker-%d-tc%d", i%workers, 2-i/workers)
		group.Go(func() error {
			_, err := h.workspace.AllocateTarget(ctx, rig.Plant{Name: name, Size: s.targets.size, Files: s.targets.files, Age: targetAge})
			return err
		})
	}
	entries := make([]rig.Planted, s.cache.entries)
	for i := range entries {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				entries[i], err = h.workspace.AllocateRegistry(rig.Plant{Name: fmt.Sprint("cold", i), Size: s.cache.size, Age: cacheAge})
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || len(entries) == 0 {
		return err
	}
	return h.recordLastUse(parent, entries, s.cache.size)
}

// recordLastUse gives entries the rows that cargo would have, without which its
// gc would take them for new.
func (h *host) recordLastUse(ctx context.Context, entries []rig.Planted, size int64) error {
	registry, then := filepath.Base(filepath.Dir(entries[0].Dir)), time.Now().Add(-cacheAge).Unix()
	if err := os.MkdirAll(h.workspace.Path("cargo-home/registry/index", registry), 0o755); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", "file:"+h.workspace.Path("cargo-home/.global-cache")+"?mode=rw")
	if err != nil {
		return err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	var id int64
	err = tx.QueryRowContext(ctx, "INSERT INTO registry_index (name, timestamp) VALUES (?, ?) RETURNING id", registry, time.Now().Unix()).Scan(&id)
	for _, e := range entries {
		for table, path := range map[string]string{"registry_crate": e.Store, "registry_src": e.Dir} {
			if err == nil {
				_, err = tx.ExecContext(ctx, "INSERT INTO "+table+" (registry_id, name, size, timestamp) VALUES (?, ?, ?, ?)", id, filepath.Base(path), size/2, then)
			}
		}
	}
	if err != nil {
		return errors.Join(fmt.Errorf("record last use: %w", err), tx.Rollback())
	}
	return tx.Commit()
}
