// Package pause waits in a way that a context can cut short.
package pause

import (
	"context"
	"math"
	"time"
)

// For waits for d, and reports false if ctx ended first.
func For(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// Forever is the wait of work that has nothing to do until it is woken.
const Forever time.Duration = math.MaxInt64

// Loop calls work until ctx ends. Each call returns how long to wait for the next, and Wake
// cuts that wait short. wake may be nil.
func Loop(ctx context.Context, wake <-chan struct{}, work func() (wait time.Duration)) {
	for ctx.Err() == nil {
		select {
		case <-time.After(work()):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// Until calls done at once and then after each interval, until it reports true or ctx ends.
func Until(ctx context.Context, interval time.Duration, done func() bool) {
	for !done() {
		if !For(ctx, interval) {
			return
		}
	}
}

// ForCall returns the result of call, or ctx's error if that ends first. It is for a call that
// may hang in the kernel, which cannot be interrupted, only left behind.
func ForCall(ctx context.Context, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Wake tells the goroutine that waits on c, which has room for one value. It never waits itself.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// beat spaces the moments at which periodic work is done.
const beat = 500 * time.Millisecond

var firstBeat = time.Now()

// OnBeat shortens a wait of a beat or more so that it ends on one. Tasks then share
// their wake-ups, which cost an idle process more than its work does.
func OnBeat(wait time.Duration) time.Duration { return onBeat(time.Since(firstBeat), wait) }

func onBeat(now, wait time.Duration) time.Duration {
	if wait < beat {
		return wait
	}
	return wait - (now+wait)%beat
}
