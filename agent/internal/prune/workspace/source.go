package workspace

import (
	"cmp"
	"context"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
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

// proof shows that the attempt which made a source is over. Age alone shows
// nothing: a job can last for hours.
type proof struct {
	text string
	// present is set when the worker is seen at work elsewhere. Any other proof
	// rests on times alone, which mislead once the clock has been set back.
	present bool
}

// proofOfDeath returns the zero proof for a source that may be live.
func (s *sweep) proofOfDeath(slot string) proof {
	born, ok := s.born(slot)
	if !ok {
		return proof{}
	}
	_, other := workerOf(slot)
	next, ok := s.born(other)
	movedOn := other != "" && ok && next.changed.After(born.changed) && next.modified.After(born.modified)
	// On a disk that fails jobs, each failure leaves a new source, and none
	// would ever grow old.
	old := s.urgent || s.now.Sub(born.modified) >= time.Duration(s.minAge.Load())

	var p proof
	switch {
	case movedOn:
		p.text = "its worker has since begun an attempt on the other toolchain"
	case old && s.Log.agentStart().After(born.changed):
		p.text = "the agent has restarted since"
	case old && bootTime().After(born.changed):
		p.text = "the host has restarted since"
	default:
		return proof{}
	}
	used := s.inUse([]string{slot, other})
	if p.present = movedOn && used[other]; used[slot] || (!old && !p.present) {
		return proof{}
	}
	return p
}

// bootTime is zero where it cannot be read.
func bootTime() time.Time {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if stat, err := fs.Stat(); err == nil {
			return time.Unix(int64(stat.BootTime), 0)
		}
	}
	return time.Time{}
}

// removeDeadSources goes before the ranking, as each source pins a target and
// whatever its lockfile lists.
func (s *sweep) removeDeadSources(ctx context.Context) error {
	var certain, likely []*entry
	for _, slot := range s.folders(builds) {
		born, _ := s.born(slot)
		e := &entry{
			kind: incident.DeadSource, dir: path.Join(builds, slot), name: "source",
			inode: born.inode, used: born.modified.UnixNano(), changed: born.changed.UnixNano(),
		}
		if p := s.proofOfDeath(slot); p.present {
			certain = append(certain, e)
		} else if p.text != "" {
			likely = append(likely, e)
		}
	}
	// A live job is seen at one look or the other.
	if err := s.removeAll(ctx, certain); err != nil || len(likely) == 0 || !pause.For(ctx, betweenLooks) {
		return cmp.Or(err, ctx.Err())
	}
	return s.removeAll(ctx, likely)
}

// stillDead is the last look before a source is moved. A worker that comes
// back to its slot opens the old source to remove it, and so is seen using it.
func (s *sweep) stillDead(e *entry) string {
	slot := path.Base(e.dir)
	p := s.proofOfDeath(slot)
	if born, _ := s.born(slot); born.changed.UnixNano() != e.changed {
		return ""
	}
	return p.text
}
