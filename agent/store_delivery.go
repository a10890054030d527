package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// archiveLimit is how long a fence keeps trying to reach the archive.
	archiveLimit = 10 * time.Second
	// archiveDeadline is the same for a stop, counted from its start. It is longer than catchUpLimit
	// plus stopLimit, and leaves time for the ledger's last write within the unit's 20 s.
	archiveDeadline = 16 * time.Second
	pollEvery       = 10 * time.Millisecond
)

// start begins to write and deliver. The store has its own context, since it must outlive
// the tasks to take their last results.
func (s *store) start() {
	ctx, cancel := context.WithCancelCause(context.Background())
	s.cancel = cancel
	s.running.Go(func() { s.alerts.Run(ctx) })
	s.running.Go(func() { s.ledger.Run(ctx) })
	s.running.Go(func() { s.archive.Run(ctx) })
}

// stopForReload is quick: the next daemon sends what is left.
func (s *store) stopForReload() {
	s.cancel(alert.ErrHandOver)
	s.running.Wait()
}

// stopForGood gives the receivers a last try, and the archive until deadline.
func (s *store) stopForGood(deadline time.Time) {
	s.cancel(nil)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	s.running.Go(func() { _ = s.ledger.Flush(ctx) }) // in case the stop is cut short; Close reports a failure
	err := s.archive.Finish(ctx)
	if h := s.archive.Health(); err != nil || h.Queued > 0 {
		s.log.Error("the archive lacks this host's last records; they are sent if it starts again", "records", h.Queued, "error", h.LastError)
	}
	s.save(archiveKey, s.archive.Save())
	s.ledger.Record(s.batch)
	s.running.Wait()
}

// awaitRoom returns once the ledger and the archive can take more records, or limit has
// passed. It is safe beside the loop.
func (s *store) awaitRoom(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	pause.Until(ctx, pollEvery, func() bool { return !s.archive.Crowded() && !s.ledger.Crowded() })
}

// awaitDelivery returns once the archive and every receiver have everything, or limit has passed.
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
	pause.Until(ctx, pollEvery, func() bool { return flushed.Load() && !s.alerts.Busy() })
}
