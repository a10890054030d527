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
	current *holdPeriod
	err     error
	delayed []int // the processes that were queued when a hold last ended
}

// holdPeriod lasts from the first Renew until the lock is let go.
type holdPeriod struct {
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
	if h.current != nil {
		h.current.lease.Reset(holdLease)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.current = &holdPeriod{cancel: cancel, lease: time.AfterFunc(holdLease, cancel), ended: make(chan struct{})}
	go h.keep(ctx, h.current)
}

func (h *Hold) keep(ctx context.Context, p *holdPeriod) {
	defer close(p.ended)
	var queued []int
	release, err := h.lock.Acquire(ctx)
	h.mu.Lock()
	p.held = err == nil
	if ctx.Err() == nil {
		h.err = err
	}
	h.mu.Unlock()
	if err == nil {
		<-ctx.Done()
		queued, _ = h.lock.Queued()
		release()
	}
	p.lease.Stop()
	p.cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.current, h.delayed = nil, append(h.delayed, queued...)
}

// End lets jobs go on.
func (h *Hold) End() {
	h.mu.Lock()
	p := h.current
	h.mu.Unlock()
	if p != nil {
		p.cancel()
		<-p.ended
	}
}

// On reports whether new jobs wait now.
func (h *Hold) On() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current != nil && h.current.held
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
