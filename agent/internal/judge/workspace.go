package judge

import (
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

type workspaceState struct {
	seen    bool // it has been usable at least once
	missing onset
}

func (j *Judge) checkWorkspace(now time.Time, r Readings) {
	w := &j.workspace
	if r.WorkspaceProblem == "" {
		if !w.missing.at.IsZero() {
			j.out.Log(slog.LevelInfo, "the workspace is there now")
		}
		*w = workspaceState{seen: true}
		return
	}
	if w.missing.update(now, true) {
		j.out.Log(slog.LevelWarn, "waiting for the workspace, and pruning nothing in it", slog.String("problem", r.WorkspaceProblem))
	}
	if r.DiskOf(incident.WorkspaceDisk).Fault().Kind != 0 { // that has an incident of its own
		return
	}
	c := condition.WorkspaceNeverSeen
	if w.seen {
		c = condition.WorkspaceLost
	}
	j.report(now, c, incident.Workspace, condition.Facts{Lasted: now.Sub(w.missing.at), Reason: r.WorkspaceProblem})
}
