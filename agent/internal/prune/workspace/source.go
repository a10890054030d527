package workspace

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
)

// birth is the latest time at which a source can have been made.
type birth struct {
	inode uint64
	// modified gives its age. changed cannot be set back, and so gives proof.
	modified, changed time.Time
}

func (w *Workspace) born(slot string) (birth, bool) {
	info, err := os.Lstat(w.source(slot))
	if err != nil || !info.IsDir() {
		return birth{}, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return birth{inode: stat.Ino, modified: info.ModTime(), changed: time.Unix(stat.Ctim.Unix())}, true
}

// workerOf returns "worker-2" for the slot "worker-2-tc1", and the worker's
// other slot.
func workerOf(slot string) (worker, other string) {
	if worker, ok := strings.CutSuffix(slot, "-tc1"); ok {
		return worker, worker + "-tc2"
	}
	if worker, ok := strings.CutSuffix(slot, "-tc2"); ok {
		return worker, worker + "-tc1"
	}
	return "", ""
}

// proofOfDeath says what shows that the attempt which made a source is over,
// or nothing. Age alone shows nothing: a job can last for hours.
func (s *sweep) proofOfDeath(slot string) string {
	born, ok := s.born(slot)
	if !ok || s.now.Sub(born.modified) < time.Duration(s.minAge.Load()) {
		return ""
	}
	worker, other := workerOf(slot)
	if next, ok := s.born(other); ok && worker != "" && next.changed.After(born.changed) && next.modified.After(born.modified) {
		return "its worker has since begun an attempt on the other toolchain"
	}
	if s.Log.agentStart().After(born.changed) {
		return "the agent has restarted since"
	}
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if stat, err := fs.Stat(); err == nil && time.Unix(int64(stat.BootTime), 0).After(born.changed) {
			return "the host has restarted since"
		}
	}
	return ""
}

// removeDeadSources goes before the ranking, as each source pins a target and
// whatever its lockfile lists.
func (s *sweep) removeDeadSources(ctx context.Context) error {
	var dead []*entry
	for _, slot := range s.folders(builds) {
		born, ok := s.born(slot)
		if !ok || s.proofOfDeath(slot) == "" || s.inUse([]string{slot})[slot] {
			continue
		}
		dead = append(dead, &entry{
			kind: incident.DeadSource, dir: path.Join(builds, slot), name: "source",
			inode: born.inode, used: born.modified.UnixNano(), changed: born.changed.UnixNano(),
		})
	}
	// Times mislead once the clock has been set back, but a live job is seen at
	// one look or the other.
	if len(dead) == 0 || !lookAgain(ctx) {
		return ctx.Err()
	}
	return s.removeAll(ctx, dead)
}

// stillDead is the last look before a source is moved. A worker that comes
// back to its slot opens the old source to remove it, and so is seen using it.
func (s *sweep) stillDead(e *entry) (proof string) {
	slot := filepath.Base(e.dir)
	if s.inUse([]string{slot})[slot] {
		return ""
	}
	if born, _ := s.born(slot); born.changed.UnixNano() != e.changed {
		return ""
	}
	return s.proofOfDeath(slot)
}
