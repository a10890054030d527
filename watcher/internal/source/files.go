package source

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// pollInterval is how often files are looked at when no event comes.
	pollInterval = 2 * time.Second
	// gatherTime lets a busy writer's lines be read in batches.
	gatherTime = 50 * time.Millisecond
)

func followFiles(ctx context.Context, source string, stored *position.Source, out Output) {
	t := newTailer(source, stored, out)
	defer t.Close()
	defer out.Flush(t.Save)
	timer := time.NewTimer(pollInterval)
	defer timer.Stop()
	out.Moved()
	ticked := time.Now()
	for {
		if !t.Pending() {
			ticked = time.Now()
		}
		t.Poll(ctx)
		if time.Since(ticked) >= tickInterval {
			ticked = time.Now()
			t.Tick()
		}
		out.SetProblem(t.Problem())
		out.Send(t.Save)

		timer.Reset(pollInterval)
		if t.Pending() {
			timer.Reset(tickInterval - time.Since(ticked))
		}
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-t.Wake():
			if !pause.For(ctx, gatherTime) {
				return
			}
		}
	}
}
