package drill

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Crater's settings.
const (
	sandboxMemory = 1536 * rig.MiB
	downloadPause = 3 * time.Second
)

// runWorkers hands out the tasks in order, until all are done.
func (r *run) runWorkers(parent context.Context, tasks []task) error {
	group, ctx := errgroup.WithContext(parent)
	var taken atomic.Int64
	for id := range workers {
		group.Go(func() error {
			w, err := r.newWorker(ctx, id)
			if err != nil {
				return err
			}
			defer w.endCrate()
			for n := int(taken.Add(1)) - 1; n < len(tasks) && err == nil; n = int(taken.Add(1)) - 1 {
				err = w.process(ctx, tasks[n])
			}
			return err
		})
	}
	return group.Wait()
}

// worker is a rig.Worker, with what the drill does around its crates. One
// goroutine owns it.
type worker struct {
	*rig.Worker
	run *run
	id  int

	task task
	// began and building are when each of its jobs, and its build, began, by build folder.
	began, building map[string]time.Time
	// hasCrate is set between the watcher's BeginCrate and EndCrate.
	hasCrate bool
	// markStarted counts the task in run.started, once.
	markStarted func()
	stopChatter func()
}

func (r *run) newWorker(ctx context.Context, id int) (w *worker, err error) {
	// Both of rustwide's styles are in use, so seeds take turns.
	sandbox := rig.SandboxDocker
	if r.seed%2 == 0 {
		sandbox = rig.SandboxDockerExec
	}
	w = &worker{run: r, id: id, stopChatter: func() {}}
	w.Worker, err = rig.NewWorker(ctx, rig.WorkerOptions{
		ID: id, Workspace: r.workspace, Upstream: r.upstream, Mode: r.setup.load.work.mode(), Stream: &workerStream{run: r},
		Sandbox: sandbox, Engine: r.engine, Image: r.sandboxImage, MemoryLimit: sandboxMemory, ShareNetwork: true,
		LikeCrater: true, Agent: r.agent, Timeouts: rig.CraterTimeouts(), RetryPause: downloadPause,
		BetweenCrates: w.beginCrate,
		OnStage:       func(build string, stage rig.Stage) { w.enter(ctx, build, stage) },
	})
	return w, err
}

func (w *worker) process(ctx context.Context, t task) error {
	r := w.run
	if t.after > 0 {
		// Those that it waits for may be waiting for a purge.
		w.endCrate()
		if err := rig.Poll(ctx, func() (ready bool) {
			r.locked(func() { ready = r.started >= t.after })
			return ready
		}); err != nil {
			return err
		}
	}
	w.task, w.markStarted = t, sync.OnceFunc(func() { r.locked(func() { r.started++ }) })
	from := time.Now()
	w.began, w.building = map[string]time.Time{}, map[string]time.Time{}
	results := w.Process(ctx, t.crate)
	w.stopChatter()
	w.markStarted()
	r.locked(func() { r.live[w.id] = "" })
	var jobs [2]job
	for i, result := range results {
		target, tmp := t.Build.Takes(i + 1)
		jobs[i] = job{
			Result: result, deserves: t.deserves, runaway: t.Build.Only == i+1, hugeCheckout: t.Copies > 0,
			takes: space{work: target, boot: tmp}, writes: t.Build.Duration, lasts: t.Build.Duration + t.Build.Linger,
			building: w.building[result.Worker],
			from:     from, to: time.Now(), began: cmp.Or(w.began[result.Worker], from),
		}
	}
	if r.setup.load.compilerCrashes {
		jobs[1].deserves = "build-fail:ice"
	}
	if ctx.Err() == nil {
		r.report(jobs)
	}
	return ctx.Err()
}

// beginCrate is where crater's worker lets a purge happen.
func (w *worker) beginCrate() {
	w.endCrate()
	arrived := time.Now()
	w.run.watcher.BeginCrate()
	w.hasCrate = true
	w.run.locked(func() { w.run.record.purgeWait += time.Since(arrived) })
}

func (w *worker) endCrate() {
	if w.hasCrate {
		w.hasCrate = false
		w.run.watcher.EndCrate()
	}
}

func (w *worker) enter(ctx context.Context, build string, stage rig.Stage) {
	w.stopChatter()
	w.run.locked(func() {
		if w.run.live[w.id] = build; w.began[build].IsZero() {
			w.run.record.begun++
		}
	})
	w.began[build] = cmp.Or(w.began[build], time.Now())
	if stage != rig.StageBuild {
		return
	}
	w.building[build] = cmp.Or(w.building[build], time.Now())
	w.markStarted()
	if w.task.logRate > 0 {
		w.stopChatter = w.run.stream.startChatter(ctx, w.task.logRate, w.task.Build.Duration)
	}
}
