package agent

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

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
