package agent

// This file reads the ledger and the archive for the commands.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// ErrNoLedger reports a state folder in which nothing has been recorded.
var ErrNoLedger = errors.New("no ledger")

// ReadIncidents visits the recorded incidents that match, oldest first, whether
// or not the daemon runs.
func ReadIncidents(ctx context.Context, cfg config.Config, filter incident.Filter, visit func(incident.Incident) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error { return r.Incidents(ctx, filter, visit) })
}

// ReadMatchingJobs visits the recorded jobs that the filter's time, host and experiment pick.
func ReadMatchingJobs(ctx context.Context, cfg config.Config, filter incident.Filter, visit func(incident.Job) error) error {
	return readLedger(cfg, func(r *ledger.Reader) error {
		incidents, err := r.Outlines(ctx)
		if err != nil {
			return err
		}
		return r.Jobs(ctx, filter.Since, func(job incident.Job) error {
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

// CountUnlisted returns how many jobs the matching incidents count that the ledger does not
// hold, having trimmed them or had no room for them.
func CountUnlisted(ctx context.Context, cfg config.Config, filter incident.Filter) (n int, err error) {
	err = readLedger(cfg, func(r *ledger.Reader) error {
		incidents, err := r.Outlines(ctx)
		if err != nil {
			return err
		}
		stored, err := r.JobCounts(ctx)
		for id, in := range incidents {
			if filter.Matches(in) {
				n += max(in.JobCount-stored[id], 0)
			}
		}
		return err
	})
	return n, err
}

// HasBacklog reports records that wait for the next daemon, and that the ledger therefore lacks.
func HasBacklog(cfg config.Config) bool {
	dir := cfg.StateDir
	cfg.StateDir = config.DefaultStateDir // the unit has the same runtime folder whatever state_dir is
	return newHandover(cfg).HasRecords(dir)
}

func readLedger(cfg config.Config, read func(*ledger.Reader) error) error {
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

// ReadArchive visits each host of the archive at from, which is a URL or a folder, in the order
// of their names. The filter's Host and Since spare it some files; the caller applies the rest.
// skipped hears of each file that is damaged or cannot be fetched.
func ReadArchive(ctx context.Context, cfg config.Config, from string, filter incident.Filter, skipped func(name string, why error), visit func(archive.Host) error) error {
	if !strings.Contains(from, "://") {
		path, err := filepath.Abs(from)
		if err != nil {
			return err
		}
		from = (&url.URL{Scheme: "file", Path: path}).String()
	}
	if err := archive.CheckURL(from); err != nil {
		return config.FlagError{Flag: "--from", Problem: err.Error()}
	}
	store, err := config.OpenArchive(cfg, from)
	if err == nil {
		err = archive.Read(ctx, store, archive.Query{Host: filter.Host, Since: filter.Since, Skipped: skipped}, visit)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", from, err)
	}
	return nil
}
