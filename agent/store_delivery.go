package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// archiveLimit is how long a fence insists on the archive.
	archiveLimit = 10 * time.Second
	// archiveDeadline is how long after it began a stop does. That leaves time after catchUpLimit
	// and stopLimit, and for the ledger's last write within the 20 s that the unit gets.
	archiveDeadline = 16 * time.Second
	pollEvery       = 10 * time.Millisecond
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

// awaitRoom returns once the ledger and the archive can take more records, or limit has
// passed. It is safe beside the loop.
func (s *store) awaitRoom(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	pause.Until(ctx, pollEvery, func() bool { return !s.archive.Crowded() && !s.ledger.Crowded() })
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
	pause.Until(ctx, pollEvery, func() bool { return flushed.Load() && !s.alerts.Busy() })
}
