package agent

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// recordLimit is how long a pause waits for the ledger.
const recordLimit = 200 * time.Millisecond

// job returns the job that an effect names.
func (r *runner) job(sandbox string) running.Job {
	return r.look.Jobs[slices.IndexFunc(r.look.Jobs, func(j running.Job) bool { return j.ID == sandbox })]
}

func (r *runner) PauseJob(e effect.PauseJob) {
	box := r.job(e.Sandbox).Container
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

func (r *runner) EmptyJob(e effect.EmptyJob) {
	job, device := r.job(e.Sandbox), r.disk(e.Disk).disk.Device
	r.onceStored(recordLimit, func(ctx context.Context) func() {
		var freed uint64
		if now, err := r.client.InspectContainer(ctx, job.ID); err == nil && now.Paused {
			freed = r.emptyJob(ctx, job, device)
		}
		return func() { r.run(r.guards.Of(e.Disk).JobEmptied(time.Now(), e.Sandbox, freed)) }
	})
}

// emptyJob leaves the target to the next pass, which takes it whole: one with emptied
// files would fail the slot's later jobs. What fails here shows as a disk that stays full.
func (r *runner) emptyJob(ctx context.Context, job running.Job, device uint64) (freed uint64) {
	for _, use := range job.Uses {
		if use.Device != device || use.Place == incident.InLog {
			continue
		}
		if use.Place == incident.InTarget {
			r.workspace.Forfeit(job.Slot)
		} else if parent, err := tree.Open(filepath.Dir(use.Path)); err == nil {
			bytes, _ := parent.Truncate(ctx, filepath.Base(use.Path))
			freed += bytes
			parent.Close()
		}
		for _, f := range use.Unlinked(process.Scan().Activity(job.Container).PIDs) {
			if f.Empty() == nil {
				freed += f.Bytes
			}
		}
	}
	return freed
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
