package drill

import (
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// purge is one decision by crater's watcher to delete everything.
type purge struct {
	at time.Time
	// share is the disk's use by crater's formula, and needed what it would have
	// been with no idle data.
	share, needed float64
}

// avoidable reports that removing idle data would have prevented the purge.
func (p purge) avoidable() bool { return p.needed < rig.PurgeShare }

// recordPurge measures what must stay, rather than what is idle: a policy may be
// moving or deleting the latter at this moment. The sources and dependencies of
// live jobs take a few MiB in all, and are left out.
func (r *run) recordPurge(u rig.Usage) {
	var live [workers]string
	r.locked(func() { live = r.live })
	needed := r.fixedBytes
	if r.setup.mishap.workspaceRate > 0 {
		needed = u.Total // somebody else takes whatever is freed
	}
	for _, build := range live {
		if build != "" {
			needed += r.targetBytes(build)
		}
	}
	withoutIdle := u
	withoutIdle.Free = u.Total - needed
	r.locked(func() {
		r.record.purges = append(r.record.purges, purge{time.Now(), u.CraterShare(), withoutIdle.CraterShare()})
	})
}

// targetBytes is the space that a build folder's target takes. It does not read
// the planted files, which would be slow and would warm the cache.
func (h *host) targetBytes(build string) (size int64) {
	target := h.workspace.Path("builds", build, "target")
	old := filepath.Join(target, rig.OldOutput)
	// The function returns no error, since a path that has vanished takes no space.
	_ = filepath.WalkDir(target, func(path string, _ fs.DirEntry, _ error) error {
		var st syscall.Stat_t
		if path == old {
			size += h.oldTargetBytes
			return fs.SkipDir
		}
		if syscall.Lstat(path, &st) == nil {
			size += st.Blocks * 512
		}
		return nil
	})
	return size
}
