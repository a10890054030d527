package agent

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/config"
)

type (
	// HostRecords is all that an archive holds under one host's name, with no repeats.
	HostRecords = archive.Host
	// HostSummary is what one host did in an experiment.
	HostSummary = archive.Summary
	// Ending says what a host's last record shows.
	Ending = archive.Ending
)

// The endings.
const (
	EndingStopped  = archive.Stopped
	EndingFenced   = archive.Fenced
	EndingVanished = archive.Vanished
	EndingUnended  = archive.Unended
	EndingMovedOn  = archive.MovedOn
)

// ReadArchive visits each host of the archive at from, which is a URL or a folder, in the order
// of their names. The filter's Host and Since spare it some files; the caller applies the rest.
// skipped hears of each file that is damaged or cannot be fetched.
func ReadArchive(ctx context.Context, cfg Config, from string, filter IncidentFilter, skipped func(name string, why error), visit func(HostRecords) error) error {
	if !strings.Contains(from, "://") {
		path, err := filepath.Abs(from)
		if err != nil {
			return err
		}
		from = (&url.URL{Scheme: "file", Path: path}).String()
	}
	if err := archive.CheckURL(from); err != nil {
		return FlagError{Flag: "--from", Problem: err.Error()}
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
