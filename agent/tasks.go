package agent

import (
	"context"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// stopLimit is how long a stop waits for tasks. One that is stuck in the
// kernel is left behind, which is as safe as being killed.
const stopLimit = 5 * time.Second

// tasks is the slow work that runs beside the main loop. A task touches nothing
// that the loop owns: it posts a function for the loop to call.
type tasks struct {
	ctx   context.Context // ends when the daemon stops
	stop  context.CancelFunc
	group sync.WaitGroup
	inbox chan func()
}

func newTasks(parent context.Context) *tasks {
	ctx, stop := context.WithCancel(parent)
	return &tasks{ctx: ctx, stop: stop, inbox: make(chan func(), 64)}
}

// start runs a task, unless the daemon is stopping.
func (t *tasks) start(task func(context.Context)) {
	if t.ctx.Err() == nil {
		t.group.Go(func() { task(t.ctx) })
	}
}

// startStoppable is start for a task that may be cut short.
func (t *tasks) startStoppable(task func(context.Context)) (stop context.CancelFunc) {
	ctx, stop := context.WithCancel(t.ctx)
	t.start(func(context.Context) {
		defer stop()
		task(ctx)
	})
	return stop
}

// every starts a task that repeats work, which says how long to wait each time.
func (t *tasks) every(work func(context.Context) time.Duration) {
	t.start(func(ctx context.Context) {
		pause.Loop(ctx, nil, func() time.Duration { return pause.OnBeat(work(ctx)) })
	})
}

// post never fails: while the loop stops, it still takes results.
func (t *tasks) post(result func()) { t.inbox <- result }

// finish stops the tasks, and takes their last results.
func (t *tasks) finish() {
	t.stop()
	done := make(chan struct{})
	go func() {
		t.group.Wait()
		close(done)
	}()
	limit := time.After(stopLimit)
	for waiting := true; waiting || len(t.inbox) > 0; {
		select {
		case result := <-t.inbox:
			result()
		case <-done:
			waiting, done = false, nil
		case <-limit:
			waiting = false
		}
	}
}
