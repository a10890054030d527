package drill

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const sandboxMemory = 160 * rig.MiB

// workThrough is the life of one agent. first is the number of crates before tasks.
func (s *shift) workThrough(parent context.Context, w workload, tasks []task, first int, faults bool) error {
	group, ctx := errgroup.WithContext(parent)
	var taken atomic.Int64
	for id := range workers {
		group.Go(func() error {
			h, err := s.newHand(ctx, w, id)
			for err == nil {
				n := int(taken.Add(1)) - 1
				if n >= len(tasks) {
					break
				}
				if fault := s.fault(first + n); faults && fault != nil {
					group.Go(func() error { return fault(ctx) })
				}
				h.process(ctx, tasks[n])
				err = ctx.Err()
			}
			return err
		})
	}
	return group.Wait()
}

// hand is a worker, with what the drill does around each of its crates.
type hand struct {
	*shift
	worker *rig.Worker
	// admitted runs once the current crate has the caches.
	admitted func()
}

func (s *shift) newHand(ctx context.Context, w workload, id int) (h *hand, err error) {
	h = &hand{shift: s}
	h.worker, err = rig.NewWorker(ctx, rig.WorkerOptions{
		ID: id, Workspace: s.workspace, Upstream: w.upstream, Mode: rig.ModeCheck, Stream: s.stream,
		Sandbox: w.sandbox(), Engine: s.engine, Image: s.sandboxImage, MemoryLimit: sandboxMemory, ShareNetwork: true,
		RetryPause: scaled(downloadPause), BetweenCrates: h.claimCaches,
	})
	return h, err
}

// claimCaches waits out a purge.
func (h *hand) claimCaches() {
	arrived := time.Now()
	h.caches.RLock()
	waited := time.Since(arrived)
	h.record(func(r *Run) { r.stalled += waited })
	h.admitted()
}

func (h *hand) process(ctx context.Context, t task) {
	h.intake.Lock()
	from := time.Since(h.began)
	h.intake.Unlock()

	var talking sync.WaitGroup
	whileRunning, hush := context.WithCancel(ctx)
	h.admitted = func() {
		_ = recordUse(ctx, h.workspace, t.Deps) // like cargo, go on when the database is missing or the disk full
		talking.Go(func() { h.stream.chatter(whileRunning, t.chatter) })
	}
	results := h.worker.Process(ctx, t.crate)
	hush()
	talking.Wait()
	h.caches.RUnlock()

	h.record(func(r *Run) {
		for _, result := range results {
			r.jobs = append(r.jobs, job{Result: result, flaw: t.Flaw, during: span{from, time.Since(h.began)}})
			r.stalled += result.Waited
		}
	})
}
