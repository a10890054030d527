package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
)

type (
	// Incident is one fault on one resource, from onset to recovery.
	Incident = incident.Incident
	// Job is a job that an incident hit.
	Job = incident.Job
	// Action is one removal, or one other step.
	Action = incident.Action
	// Verdict is what the probes say of a finding.
	Verdict = incident.Verdict
	// Severity says who needs to hear of an incident.
	Severity = incident.Severity
	// IncidentFilter picks incidents. A zero field matches all.
	IncidentFilter = ledger.Filter
)

// ErrNoLedger reports a state folder in which nothing has been recorded.
var ErrNoLedger = errors.New("no ledger")

// Describe words an incident as an alert does, in text that is safe for a terminal.
func Describe(in Incident) string { return alert.Text(in) }

// ReadIncidents visits the recorded incidents that match, oldest first, whether
// or not the daemon runs.
func ReadIncidents(ctx context.Context, cfg Config, filter IncidentFilter, visit func(Incident) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error { return r.Incidents(ctx, filter, visit) })
}

// ReadJobs visits the recorded jobs that failed since the given time.
func ReadJobs(ctx context.Context, cfg Config, since time.Time, visit func(Job) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error { return r.Jobs(ctx, since, visit) })
}

func readLedger(cfg Config, read func(*ledger.Reader) error) error {
	reader, err := ledger.OpenReader(cfg.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in %s: nothing has been recorded there", ErrNoLedger, cfg.StateDir)
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: use sudo", err)
	}
	if err != nil {
		return err
	}
	defer reader.Close()
	return read(reader)
}
