package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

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

const (
	// archiveLimit is how long a fence insists on the archive.
	archiveLimit = 10 * time.Second
	// archiveDeadline is how long after it began a stop does. That leaves time after catchUpLimit
	// and stopLimit, and for the ledger's last write within the 20 s that the unit gets.
	archiveDeadline = 16 * time.Second
)

// run writes and delivers until stop is called, which waits for a last try. With forGood
// set, no daemon follows this one.
func (s *store) run() (stop func(forGood bool, deadline time.Time)) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.alerts.Run(ctx) })
	running.Go(func() { s.ledger.Run(ctx) })
	running.Go(func() { s.archive.Run(ctx) })
	return func(forGood bool, deadline time.Time) {
		if !forGood {
			cancel(alert.ErrHandOver)
			running.Wait()
			return
		}
		cancel(nil)
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		running.Go(func() { _ = s.ledger.Flush(ctx) }) // in case the stop is cut short; Close reports a failure
		if err := s.archive.Finish(ctx); err != nil || s.archive.Health().Queued > 0 {
			s.log.Error("the archive lacks this host's last records; they are sent if it starts again", "records", s.archive.Health().Queued, "error", s.archive.Health().LastError)
		}
		s.save(archiveKey, s.archive.Save())
		s.ledger.Record(s.batch)
		running.Wait()
	}
}

// workingArchive returns the archive's URL, unless it lacks records or cannot be written.
func (s *store) workingArchive(unread bool) string {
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

// archiveOpen sends the open incidents again, for an archive that may be new.
func (s *store) archiveOpen(open []incident.Incident) {
	s.batch.Archive = append(s.batch.Archive, s.archive.Add(time.Now(), open, nil)...)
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
	if len(b.Incidents)+len(b.Jobs)+len(b.Actions)+len(b.Positions)+len(b.Values)+len(b.Archive) > 0 {
		s.ledger.Record(b)
		s.alerts.Enqueue(b.Outbox)
	}
}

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

// awaitRoom returns once the ledger and the archive can take more records, or limit has
// passed. It is safe beside the loop.
func (s *store) awaitRoom(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for waiting := true; waiting; {
		waiting = (s.archive.Crowded() || s.ledger.Crowded()) && pause.For(ctx, 10*time.Millisecond)
	}
}

// awaitDelivery returns once the archive and every receiver have all, or limit has passed.
// It is safe beside the loop.
func (s *store) awaitDelivery(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var flushed atomic.Bool
	go func() {
		// A slow upload is not cut off, since the VM outlives its agent by about a minute.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), archiveLimit)
		defer cancel()
		_ = s.archive.Flush(ctx) // logged, and tried again later
		flushed.Store(true)
	}()
	for waiting := true; waiting; {
		waiting = (!flushed.Load() || s.alerts.Busy()) && pause.For(ctx, 10*time.Millisecond)
	}
}
