package cargolock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// holdLease is how long a hold outlives the last call that asked for it.
const holdLease = 5 * time.Second

// Hold makes new jobs wait at their fetch by keeping the lock. It ends by
// itself when its owner stops renewing it.
type Hold struct {
	lock *Lock

	mu      sync.Mutex
	tenure  *tenure
	err     error
	delayed []int // the processes that were queued when a hold last ended
}

type tenure struct {
	cancel context.CancelFunc
	lease  *time.Timer
	ended  chan struct{}
	held   bool
}

// NewHold returns a hold that is off.
func NewHold(lock *Lock) *Hold { return &Hold{lock: lock} }

// Renew starts the hold, or keeps it going. It does not wait for the lock.
func (h *Hold) Renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tenure != nil {
		h.tenure.lease.Reset(holdLease)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.tenure = &tenure{cancel: cancel, lease: time.AfterFunc(holdLease, cancel), ended: make(chan struct{})}
	go h.keep(ctx, h.tenure)
}

func (h *Hold) keep(ctx context.Context, t *tenure) {
	defer close(t.ended)
	var queued []int
	release, err := h.lock.Acquire(ctx)
	h.mu.Lock()
	if t.held = err == nil; ctx.Err() == nil {
		h.err = err
	}
	h.mu.Unlock()
	if err == nil {
		<-ctx.Done()
		queued, _ = h.lock.Queued()
		release()
	}
	t.lease.Stop()
	t.cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tenure, h.delayed = nil, append(h.delayed, queued...)
}

// End lets jobs go on.
func (h *Hold) End() {
	h.mu.Lock()
	t := h.tenure
	h.mu.Unlock()
	if t != nil {
		t.cancel()
		<-t.ended
	}
}

// On reports whether new jobs wait now.
func (h *Hold) On() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tenure != nil && h.tenure.held
}

// Err says why the last try at the lock failed, or nil.
func (h *Hold) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// Draining reports whether a fetch that an earlier hold delayed still runs.
func (h *Hold) Draining() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.delayed = slices.DeleteFunc(h.delayed, func(pid int) bool {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return true
		}
		stat, err := proc.Stat()
		return err != nil || stat.State == "Z"
	})
	return len(h.delayed) > 0
}
