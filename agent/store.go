package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// store takes the tracker's changes to the ledger, the receivers, the archive and the log.
type store struct {
	ledger  *ledger.Ledger
	alerts  *alert.Dispatcher
	archive *archive.Outbox
	log     *slog.Logger
	// batch gathers what must be stored together with the next changes.
	batch ledger.Batch
	// values is what the ledger holds, by key.
	values map[string][]byte

	// cancel and running are for the goroutines that write and deliver.
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

// newHandover uses the folder in memory that systemd keeps for the unit.
func newHandover(cfg config.Config) *ledger.Handover {
	dir := os.Getenv("RUNTIME_DIRECTORY")
	if dir == "" && cfg.StateDir == config.DefaultStateDir {
		dir = socketDir(cfg)
	}
	return &ledger.Handover{Dir: dir}
}

// ledgerLimits returns the bounds of the ledger.
func ledgerLimits(c config.Config) ledger.Limits {
	return ledger.Limits{MaxAge: c.Ledger.MaxAge.Duration, MaxSize: c.Ledger.MaxSize.Bytes}
}

func openStore(s settings, handover *ledger.Handover, log *slog.Logger) (*store, ledger.Stored, error) {
	db, stored, err := ledger.Open(s.cfg.StateDir, ledgerLimits(s.cfg), handover, log)
	if err != nil {
		return nil, stored, err
	}
	alerts := alert.NewDispatcher(s.receivers, func(m alert.Message) { db.Record(ledger.Batch{Delivered: []string{m.ID}}) }, log)
	alerts.Enqueue(stored.Outbox)
	var saved archive.Saved
	_ = json.Unmarshal(stored.Values[archiveKey], &saved) // a new ledger has none
	outbox := archive.NewOutbox(s.archive, saved, stored.Archive, func(sent []archive.Waiting) { db.Record(ledger.Batch{Archive: sent}) }, db.History, log)
	return &store{ledger: db, alerts: alerts, archive: outbox, log: log, values: stored.Values}, stored, nil
}

// completeArchiveURL returns the archive's URL, unless it lacks records or cannot be written.
func (s *store) completeArchiveURL(unread bool) string {
	if h := s.archive.Health(); h.LastError == "" && h.Dropped == 0 && !unread {
		return h.URL
	}
	return ""
}

// recallRemovals tells the judge what an earlier daemon, or a prune by hand, has lately removed.
func (s *store) recallRemovals(ctx context.Context, j *judge.Judge) {
	if err := s.ledger.Removals(ctx, time.Now().Add(-judge.RemovalLife), j.Removed); err != nil {
		s.log.Warn("cannot read earlier removals, so a job that fails on one is not recorded", "error", err)
	}
}

// announceOpen tells of the open incidents again, since a receiver or the archive may be new.
func (s *store) announceOpen(open []incident.Incident) {
	s.alerts.Resume(open)
	s.batch.Archive = append(s.batch.Archive, s.archive.Add(time.Now(), open, nil)...)
}

// commit stores jobs, the log positions behind them and their alerts together. unread
// reports that the logs may show more.
func (s *store) commit(now time.Time, changes tracker.Changes, unread bool) {
	jobs := slices.Concat(changes.Jobs, changes.Named)
	s.batch.Archive = append(s.batch.Archive, s.archive.Add(now, changes.Incidents, jobs)...)
	s.archive.SetUnread(unread)
	s.save(archiveKey, s.archive.Save())
	b := s.batch
	s.batch = ledger.Batch{}
	b.Incidents, b.Jobs, b.Actions = changes.Incidents, jobs, changes.Actions
	for _, event := range changes.Events {
		b.Outbox = append(b.Outbox, s.alerts.Address(event)...)
		s.logEvent(event)
	}
	s.ledger.Record(b)
	s.alerts.Enqueue(b.Outbox)
}

// logEvent logs the opening of a routine incident, and leaves its later events to the debug level.
func (s *store) logEvent(event incident.Event) {
	in, level := event.Data, slog.LevelInfo
	switch {
	case in.Severity == incident.Info && event.Type != incident.EventOpened:
		level = slog.LevelDebug
	case event.Type == incident.EventResolved:
	case in.Severity == incident.Critical:
		level = slog.LevelError
	case in.Severity == incident.Warning || in.Cause == incident.Blind:
		level = slog.LevelWarn
	}
	s.log.Log(context.Background(), level, string(event.Type), "summary", in.Summary, "id", in.ID,
		"cause", in.Cause, "verdict", in.Verdict, "jobs", in.JobCount, "freed_bytes", in.FreedBytes)
}

// The keys of the values that the ledger keeps for the daemon.
const (
	policyKey     = "book"
	agentKey      = "agent"
	dockerKey     = "docker"
	tallyKey      = "tally"
	trialKey      = "trial"
	archiveKey    = "archive"
	rootKeyPrefix = "root/" // then an engine's address
)

// savedPolicy is the value of policyKey. Release 0.1.0 wrote it without Guards.
type savedPolicy struct {
	tracker.Saved
	Guards *guard.Saved `json:"guards"`
}

func loadPolicy(stored ledger.Stored) savedPolicy {
	var saved savedPolicy
	_ = json.Unmarshal(stored.Values[policyKey], &saved) // a new ledger has none
	if saved.Guards == nil {
		saved.Guards = new(guard.Migrate(stored.Incidents))
	}
	return saved
}

// save stores a value with the next changes, if it differs.
func (s *store) save(key string, value []byte) {
	if value == nil || bytes.Equal(s.values[key], value) {
		return
	}
	if s.batch.Values == nil {
		s.batch.Values = map[string][]byte{}
	}
	s.values[key], s.batch.Values[key] = value, value
}

func (s *store) savePosition(source string, position watcher.Position) {
	if s.batch.Positions == nil {
		s.batch.Positions = map[string]watcher.Position{}
	}
	s.batch.Positions[source] = position
}
