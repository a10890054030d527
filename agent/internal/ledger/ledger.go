// Package ledger remembers incidents, jobs, actions, log positions and the
// alert outbox in SQLite.
package ledger

import (
	"context"
	"io/fs"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

type Limits struct {
	MaxAge  time.Duration
	MaxSize uint64
}

type Stored struct {
	Incidents []incident.Incident
	Positions map[string]watcher.Position
	Values    map[string][]byte
	Outbox    []alert.Message
	Findings  []string
}

type Batch struct {
	Incidents []incident.Incident
	Jobs      []incident.Job
	Actions   []incident.Action
	Positions map[string]watcher.Position
	Values    map[string][]byte
	Outbox    []alert.Message
	Delivered []string
}

type Health struct {
	Error   string `json:"error,omitempty"`
	Backlog int    `json:"backlog"`
	Dropped int    `json:"dropped"`
}

type Ledger struct{}

func Open(dir string, limits Limits, log *slog.Logger) (*Ledger, Stored, error) {
	return &Ledger{}, Stored{Positions: map[string]watcher.Position{}, Values: map[string][]byte{}}, nil
}
func (l *Ledger) Record(Batch)                {}
func (l *Ledger) Run(ctx context.Context)     { <-ctx.Done() }
func (l *Ledger) Flush(context.Context) error { return nil }
func (l *Ledger) SetLimits(Limits)            {}
func (l *Ledger) Health() Health              { return Health{} }
func (l *Ledger) Close() error                { return nil }

type Filter struct {
	ID          string
	Since       time.Time
	Causes      []watcher.Cause
	Area        watcher.Area
	Verdict     incident.Verdict
	MinSeverity incident.Severity
	OpenOnly    bool
	Limit       int
}

type Reader struct{}

func OpenReader(dir string) (*Reader, error) { return nil, fs.ErrNotExist }
func (r *Reader) Incidents(context.Context, Filter, func(incident.Incident) error) error {
	return nil
}
func (r *Reader) Jobs(context.Context, time.Time, func(incident.Job) error) error { return nil }
func (r *Reader) Value(context.Context, string) ([]byte, error)                   { return nil, nil }
func (r *Reader) Close() error                                                    { return nil }
