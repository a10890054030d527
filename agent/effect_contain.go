package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// recordLimit is how long a step on a job waits for the ledger.
	recordLimit = 200 * time.Millisecond
	// endLimit is how long a job's last line may take to arrive, and its kill to work.
	endLimit = 3 * time.Second
)

// onJob runs work on a job beside the loop, once it is on record, and has the job looked at again.
func (r *runner) onJob(e effect.Effect, sandbox string, work func(context.Context, snapshot.Job, process.Container) func() []effect.Effect) {
	job := r.seen.Job(sandbox)
	r.onceStored(recordLimit, func(ctx context.Context) func() {
		if !r.may(e.Needs()) {
			return r.declineLate(e)
		}
		result := work(ctx, job, process.Container{ID: sandbox, PID: job.PID})
		r.inventory.Invalidate(sandbox)
		return func() {
			r.run(result())
			r.policyChanged = true
			r.meter.Hurry()
		}
	})
}

// pauseJob pauses a sandbox only during the command that the policy saw. Between two,
// rustwide's next `docker exec` would be refused, and crater would file that as the crate's failure.
func (r *runner) pauseJob(e effect.PauseJob) {
	r.onJob(e, e.Sandbox, func(ctx context.Context, _ snapshot.Job, box process.Container) func() []effect.Effect {
		paused, err := box.PauseCommand(e.Command, func() error { return r.client.Pause(ctx, box.ID) })
		return func() []effect.Effect { return r.policy.JobPaused(time.Now(), e.Sandbox, paused, errorText(err)) }
	})
}

func (r *runner) resumeJob(e effect.ResumeJob) {
	r.onJob(e, e.Sandbox, func(ctx context.Context, _ snapshot.Job, box process.Container) func() []effect.Effect {
		err := r.client.Unpause(ctx, box.ID)
		return func() []effect.Effect { return r.policy.JobResumed(time.Now(), e.Sandbox, errorText(err)) }
	})
}

func (r *runner) endJob(e effect.EndJob) {
	r.onJob(e, e.Sandbox, func(ctx context.Context, job snapshot.Job, box process.Container) func() []effect.Effect {
		result, err := r.end(ctx, e, job, box)
		result.Problem = errorText(err)
		return func() []effect.Effect { return r.policy.JobEnded(time.Now(), e.Sandbox, result) }
	})
}

func (r *runner) end(ctx context.Context, e effect.EndJob, job snapshot.Job, box process.Container) (result guard.EndResult, err error) {
	result.Arrived = e.Arrived
	if now, err := r.inventory.Inspect(ctx, box.ID); err != nil || !now.Paused {
		return result, cmp.Or(err, errors.New("it is no longer paused"))
	}
	result.Done = true
	kill := e.Kill && process.Scan().Activity(box).Command == rustwide.Build
	if e.Line != "" {
		ctx, cancel := context.WithTimeout(ctx, endLimit)
		defer cancel()
		err = box.Tell(ctx, e.Line)
		result.Arrived = kill && err == nil
	}
	// While the job is paused the slot's source is still this attempt's. A pass then takes the
	// target's parts whole: one with emptied files would fail the slot's later jobs.
	// On a full disk its doc must wait for that pass, and the kill for the next try.
	if hasDoc := r.workspace.Forfeit(job.Slot); kill && result.Arrived && hasDoc {
		ctx, cancel := context.WithTimeout(ctx, endLimit)
		defer cancel()
		err = box.KillCommand(ctx, func() error { return r.client.Unpause(ctx, box.ID) })
		result.Killed = err == nil
	}
	result.Freed = running.Empty(ctx, job, e.ByInodes)
	return result, err
}

func (r *runner) removeJob(e effect.RemoveJob) {
	r.onJob(e, e.Sandbox, func(ctx context.Context, _ snapshot.Job, box process.Container) func() []effect.Effect {
		err := r.client.RemoveContainer(ctx, box.ID, true)
		if engine.IsNotFound(err) {
			err = nil
		}
		return func() []effect.Effect { return r.policy.JobRemoved(time.Now(), e.Sandbox, errorText(err)) }
	})
}
