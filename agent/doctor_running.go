package agent

// This file has the checks that only the running daemon can answer.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// stuckOn returns the incident of a disk that the daemon has found it cannot prune.
func stuckOn(running status.Status, disk incident.Resource) (incident.Incident, bool) {
	i := slices.IndexFunc(running.Incidents, func(in incident.Incident) bool {
		return in.Resource == disk && incident.AboutSpace(in) && (in.Stuck || in.Fence.Stage == incident.Fenced)
	})
	if i < 0 {
		return incident.Incident{}, false
	}
	return running.Incidents[i], true
}

// agreeWith adds all else that `status` shows as wrong.
func (d *doctor) agreeWith(running status.Status) {
	complains := func(name string) bool {
		return slices.ContainsFunc(d.checks, func(c Check) bool { return c.Name == name && c.Grade != GradeOK })
	}
	if running.WorkspaceProblem != "" && !complains("workspace") {
		d.add("workspace", GradeFault, "the daemon does not prune it: "+running.WorkspaceProblem, "Reload the daemon if workspace.path has changed.")
	}
	for _, source := range running.Sources {
		if source.Problem != "" && !complains("log") && !complains("agent") && running.Fence.Stage != incident.Fenced {
			d.add("log", GradeWarning, fmt.Sprintf("the daemon cannot read %s: %s", source.Source, source.Problem), "Correct `logs` in the configuration, and reload the daemon.")
		}
	}
	if running.Hold.On {
		d.add("hold", GradeWarning, "new jobs are on hold", fmt.Sprintf("Wait: the hold ends when there is room, or after %s (hold.limit).", d.cfg.Hold.Limit))
	}
	for _, in := range running.Incidents {
		if grade := map[incident.Severity]Grade{incident.Warning: GradeWarning, incident.Critical: GradeFault}[in.Severity]; grade != "" {
			d.add("incident", grade, fmt.Sprintf("%s is open: %s", in.ID, in.Summary), "Run `crater-sidecar incidents "+in.ID+"`.")
		}
	}
}

func (d *doctor) daemon(running status.Status, err error) {
	const name = "daemon"
	switch {
	case errors.Is(err, status.ErrNotRunning):
		d.add(name, GradeWarning, "it is not running", "Run `systemctl enable --now crater-sidecar`.")
	case err != nil:
		d.add(name, GradeWarning, err.Error(), "Run doctor with sudo, or read `journalctl -u crater-sidecar`.")
	case running.DryRun:
		d.add(name, GradeWarning, "it is in a dry run, and removes nothing",
			"Once its incidents look right, delete the dry_run line from the configuration, and run `systemctl reload crater-sidecar`.")
	case running.Ledger.Error != "":
		d.add(name, GradeWarning, "it cannot write its ledger: "+running.Ledger.Error, "Free space under state_dir. The host is still protected.")
	default:
		d.ok(name, fmt.Sprintf("version %s is running as process %d", running.Version, running.PID))
	}
}
