package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func (d *doctor) testIncident() incident.Incident {
	now := time.Now()
	return incident.Incident{
		ID: incident.NewID(now), Host: d.cfg.Host, Resource: incident.Logs, Cause: incident.Test, Blame: crater.BlameNone,
		Verdict: incident.Confirmed, Severity: incident.Info, State: incident.Open, OpenedAt: now, UpdatedAt: now,
		Summary: "this is a test alert from `crater-sidecar doctor`", Next: "Nothing is wrong.",
		Readings: []incident.Reading{}, Jobs: []incident.Job{}, Actions: []incident.Action{},
	}
}

func (d *doctor) alertReceivers(ctx context.Context, running status.Status, test bool) {
	const name, check = "alerts", "Check its url, its secret and the network."
	receivers, in := config.Receivers(d.cfg), d.testIncident()
	switch {
	case len(receivers) == 0 && test && d.cfg.Archive.URL == "":
		d.add(name, GradeFault, "there is no receiver to test", "Add an [[alert]] to the configuration.")
	case len(receivers) == 0 && len(running.Receivers) == 0:
		d.add(name, GradeWarning, "there is no receiver, so nobody hears of an incident", "Add an [[alert]] to the configuration.")
	}
	failing := slices.DeleteFunc(slices.Clone(running.Receivers), func(h alert.Health) bool { return h.LastError == "" })
	for _, r := range receivers {
		seen := slices.IndexFunc(failing, func(h alert.Health) bool { return h.Name == r.Name })
		switch {
		case r.Problem != "":
			d.add(name, GradeFault, r.Name+": "+r.Problem, "Correct the receiver. The daemon protects the host meanwhile, and keeps its alerts.")
			failing = slices.DeleteFunc(failing, func(h alert.Health) bool { return h.Name == r.Name })
		case test:
			if err := alert.Send(ctx, r, incident.Event{Type: incident.EventOpened, Timestamp: in.OpenedAt, Data: in}); err != nil {
				d.add(name, GradeFault, fmt.Sprintf("%s did not take the test alert: %v", r.Name, err), check)
			} else {
				d.ok(name, r.Name+" took the test alert")
			}
		case seen < 0:
			d.ok(name, r.Name+" is configured; try it with --test-alert")
		}
	}
	for _, h := range failing {
		d.add(name, GradeFault, fmt.Sprintf("the daemon cannot deliver to %s: %s", h.Name, h.LastError), check)
	}
}

func (d *doctor) archive(ctx context.Context, running status.Status, test bool) {
	const name, check = "archive", "Check its url, its keys and the network. Records wait in the ledger meanwhile."
	switch s, seen := config.ArchiveSettings(d.cfg), running.Archive; {
	case s.Problem != "":
		d.add(name, GradeFault, s.Problem, "Correct [archive]. The daemon protects the host meanwhile, and keeps its records.")
	case seen.LastError != "":
		d.add(name, GradeFault, fmt.Sprintf("the daemon cannot write to %s: %s", seen.URL, seen.LastError), check)
	case s.URL != "" && test:
		in := d.testIncident()
		in.State, in.ResolvedAt = incident.Resolved, in.OpenedAt
		if err := archive.Put(ctx, s.Store, in); err != nil {
			d.add(name, GradeFault, fmt.Sprintf("%s did not take a test record: %v", s.URL, err), check)
		} else {
			d.ok(name, s.URL+" took a test record")
		}
	case seen.URL != "":
		d.ok(name, "the daemon writes to "+seen.URL)
	case s.URL != "":
		d.ok(name, s.URL+" is configured; try it with --test-alert")
	default:
		d.ok(name, "none, so this host's records are lost when its VM is deleted")
	}
	if seen := running.Archive; seen.Dropped > 0 {
		d.add(name, GradeWarning, fmt.Sprintf("%s lacks %d of this host's records", seen.URL, seen.Dropped), "Run `crater-sidecar retry-list` on the run's report, to find all the failed crates.")
	}
}
