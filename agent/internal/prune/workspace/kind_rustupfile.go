package workspace

import (
	"cmp"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// rustupFile is a download or a temporary file that the install of a toolchain has left, as
// when its agent was replaced. No job reads it.
type rustupFile struct{}

const installing keepReason = "rustup is running"

func (rustupFile) traits() traits {
	return traits{
		Kind: incident.RustupFile, minCost: 0.001, neverWarm: true,
		lockFree: func(r *run, _ *entry, _ pins) keepReason { return installing.when(process.RustupRuns(r.path)) },
	}
}

func (k rustupFile) scan(r *run, _ scanned) []*entry {
	return r.list(k, func(*tree.Dir, *entry, tree.Info) bool { return true }, rustwide.RustupTemp, rustwide.RustupDownloads)
}

func (rustupFile) pinned(r *run, e *entry, p pins) keepReason {
	if !r.pastMinAge(e.lastUsed()) {
		return "it was written within min_age"
	}
	return installing.when(p.rustupRuns())
}

// recheck looks at the processes afresh, which is too slow to do for each entry that is ranked.
func (rustupFile) recheck(r *run, e *entry, _ *tree.Dir, now tree.Info) keepReason {
	return cmp.Or(changedSinceScan.when(e.changedBy(now)), installing.when(process.RustupRuns(r.path)))
}

func (rustupFile) cost(*run, *entry) float64         { return 0 }
func (rustupFile) reason(*run, *entry) removalReason { return "left by an install, and no rustup runs" }
func (rustupFile) inPlace(*entry) (string, bool)     { return "", true }
