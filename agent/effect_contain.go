package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// recordLimit is how long a pause waits for the ledger.
const recordLimit = 200 * time.Millisecond

func (r *runner) PauseJob(e effect.PauseJob) {
	box := r.look.Jobs[slices.IndexFunc(r.look.Jobs, func(j running.Job) bool { return j.ID == e.Sandbox })].Container
	r.onceStored(recordLimit, func(ctx context.Context) func() {
		paused, err := pauseCommand(ctx, r.client, box)
		return func() { r.run(r.guards.Of(e.Disk).JobPaused(time.Now(), e.Sandbox, paused, errorText(err))) }
	})
}

// pauseCommand pauses a sandbox only during a command. Between two, rustwide's next
// `docker exec` would be refused, and crater would file that as the crate's failure.
func pauseCommand(ctx context.Context, client *engine.Client, box process.Container) (paused bool, err error) {
	if !process.Scan().Activity(box).Command {
		return false, nil
	}
	if err := client.Pause(ctx, box.ID); err != nil {
		return false, err
	}
	if process.Scan().Activity(box).Command {
		return true, nil
	}
	err = client.Unpause(ctx, box.ID)
	return err != nil, nil // the guard tries again
}

func (r *runner) ResumeJob(e effect.ResumeJob) {
	r.tasks.start(func(ctx context.Context) {
		err := r.client.Unpause(context.WithoutCancel(ctx), e.Sandbox)
		r.tasks.post(func() { r.run(r.guards.Of(e.Disk).JobResumed(time.Now(), e.Sandbox, errorText(err))) })
	})
}

func (r *runner) RemoveJob(e effect.RemoveJob) {
	r.tasks.start(func(ctx context.Context) {
		err := r.client.RemoveContainer(ctx, e.Sandbox, true)
		if engine.IsNotFound(err) {
			err = nil
		}
		r.tasks.post(func() { r.run(r.guards.Of(e.Disk).JobRemoved(time.Now(), e.Sandbox, errorText(err))) })
	})
}
