// Package probes measures the host: disks, memory, Docker and containerd. Each
// probe has a time limit, keeps a few minutes of history, and fails alone.
package probes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"sync"
	"syscall"
	"time"
)

// State says how a measurement went.
type State string

// The states of a reading.
const (
	StateOK      State = "ok"
	StateMissing State = "missing" // the path or socket does not exist
	StateDown    State = "down"    // it exists, and refuses or fails
	StateHung    State = "hung"    // no answer within the time limit
	StateDenied  State = "denied"  // we lack the right
	StateFull    State = "full"    // a write failed for lack of space
	// StateReadOnly is a filesystem that refuses all writes, as ext4 does after an I/O error.
	StateReadOnly State = "read-only"
	// StateBroken is an I/O error, or an engine that answers that it cannot make a container.
	StateBroken State = "broken"
)

// Unwritable reports a state of NewWritable's that is the filesystem's fault.
func (s State) Unwritable() bool { return s == StateReadOnly || s == StateBroken || s == StateHung }

// Reading is one measurement. Value is set only when the state is StateOK; the
// zero Reading means that none was taken.
type Reading[T any] struct {
	At    time.Time `json:"at"`
	State State     `json:"state"`
	Error string    `json:"error,omitempty"`
	Value T         `json:"value,omitzero"`
}

// OK reports whether the measurement succeeded.
func (r Reading[T]) OK() bool { return r.State == StateOK }

// History is how long a probe keeps its readings.
const History = 3 * time.Minute

// Probe repeats one measurement on request. It is safe for concurrent use.
type Probe[T any] struct {
	limit time.Duration
	read  func(context.Context) (T, error)

	mu      sync.Mutex
	flight  *flight[T] // the read that has not returned yet
	history []Reading[T]
}

// flight is one call of read. A call stuck in the kernel cannot be cancelled,
// so later samples wait on it rather than pile up behind it.
type flight[T any] struct {
	done    chan struct{}
	expires time.Time
	reading Reading[T]
}

func newProbe[T any](limit time.Duration, read func(context.Context) (T, error)) *Probe[T] {
	return &Probe[T]{limit: limit, read: read}
}

// Sample takes a reading and adds it to the history. It returns within the
// probe's time limit, or when ctx ends.
func (p *Probe[T]) Sample(ctx context.Context) Reading[T] {
	p.mu.Lock()
	f := p.flight
	if f == nil {
		f = &flight[T]{done: make(chan struct{}), expires: time.Now().Add(p.limit)}
		p.flight = f
		go p.fly(context.WithoutCancel(ctx), f)
	}
	p.mu.Unlock()

	timer := time.NewTimer(time.Until(f.expires))
	defer timer.Stop()
	select {
	case <-f.done:
		return f.reading
	case <-ctx.Done():
		return p.Last()
	case <-timer.C:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flight != f {
		return f.reading
	}
	return p.keep(Reading[T]{State: StateHung, Error: fmt.Sprintf("no answer in %s", p.limit)})
}

func (p *Probe[T]) fly(ctx context.Context, f *flight[T]) {
	ctx, cancel := context.WithDeadline(ctx, f.expires)
	defer cancel()
	value, err := p.read(ctx)
	reading := Reading[T]{State: StateOK, Value: value}
	switch {
	case err != nil && ctx.Err() != nil:
		reading = Reading[T]{State: StateHung, Error: fmt.Sprintf("no answer in %s", p.limit)}
	case err != nil:
		reading = Reading[T]{State: stateOf(err), Error: err.Error()}
	}
	p.mu.Lock()
	f.reading, p.flight = p.keep(reading), nil
	p.mu.Unlock()
	close(f.done)
}

// keep stamps and stores a reading. The caller holds mu.
func (p *Probe[T]) keep(r Reading[T]) Reading[T] {
	r.At = time.Now()
	p.history = append(p.history[p.index(r.At.Add(-History)):], r)
	return r
}

func (p *Probe[T]) index(t time.Time) int {
	return sort.Search(len(p.history), func(i int) bool { return !p.history[i].At.Before(t) })
}

// Last returns the newest reading.
func (p *Probe[T]) Last() Reading[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.history) == 0 {
		return Reading[T]{}
	}
	return p.history[len(p.history)-1]
}

// Since returns the readings from t on, oldest first.
func (p *Probe[T]) Since(t time.Time) []Reading[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.history[p.index(t):])
}

// stateError lets a read name its own state, where the error's type does not.
type stateError struct {
	state State
	error
}

func (e stateError) Unwrap() error { return e.error }

func stateOf(err error) State {
	if named, ok := errors.AsType[stateError](err); ok {
		return named.state
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return StateMissing
	case errors.Is(err, fs.ErrPermission):
		return StateDenied
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return StateFull
	case errors.Is(err, context.DeadlineExceeded):
		return StateHung
	}
	return StateDown
}
