package workspace

import (
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// rustupFile is a download or a temporary file that the install of a toolchain has left, as
// when its agent was replaced. No job reads it.
type rustupFile struct{}

func (k rustupFile) traits() traits {
	return traits{Kind: incident.RustupFile, minCost: 0.001, neverWarm: true, lockFree: k.pinned}
}

func (k rustupFile) scan(r *run, _ scanned) []*entry {
	return r.list(k, func(*tree.Dir, *entry, tree.Info) bool { return true }, rustwide.RustupTemp, rustwide.RustupDownloads)
}

func (rustupFile) pinned(r *run, e *entry, _ pins) keepReason {
	const recent, installing keepReason = "it was written within min_age", "rustup is running"
	if !r.pastMinAge(e.lastUsed()) {
		return recent
	}
	return installing.when(process.RustupRuns(r.path))
}

func (rustupFile) recheck(_ *run, e *entry, _ *tree.Dir, now tree.Info) keepReason {
	return changedSinceScan.when(e.changedBy(now))
}

func (rustupFile) cost(*run, *entry) float64         { return 0 }
func (rustupFile) reason(*run, *entry) removalReason { return "left by an install, and no rustup runs" }
func (rustupFile) inPlace(*entry) (string, bool)     { return "", true }
