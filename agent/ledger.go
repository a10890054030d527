package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
)

// IncidentFilter picks incidents. A zero field matches all.
type IncidentFilter = incident.Filter

// ErrNoLedger reports a state folder in which nothing has been recorded.
var ErrNoLedger = errors.New("no ledger")

// ReadIncidents visits the recorded incidents that match, oldest first, whether
// or not the daemon runs.
func ReadIncidents(ctx context.Context, cfg Config, filter IncidentFilter, visit func(Incident) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error { return r.Incidents(ctx, filter, visit) })
}

// ReadJobs visits the recorded jobs that failed since the given time.
func ReadJobs(ctx context.Context, cfg Config, since time.Time, visit func(Job) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error { return r.Jobs(ctx, since, visit) })
}

// ReadMatchingJobs visits the recorded jobs that the filter's time, host and experiment pick.
func ReadMatchingJobs(ctx context.Context, cfg Config, filter IncidentFilter, visit func(Job) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error {
		incidents, err := r.Outlines(ctx)
		if err != nil {
			return err
		}
		return r.Jobs(ctx, filter.Since, func(job Job) error {
			in, ok := incidents[job.Incident]
			if !ok { // it has been trimmed
				in.Host = cfg.Host
			}
			if !filter.MatchesJob(in, job) {
				return nil
			}
			return visit(job)
		})
	})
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
