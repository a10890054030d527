package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	sampleEvery = 100 * time.Millisecond
	// runLimit ends a run that hangs. The longest takes under ten minutes.
	runLimit = 45 * time.Minute
)

// run is a trial in progress.
type run struct {
	trial
	host
	stream   stream
	watcher  rig.DiskWatcher
	sidecar  *rig.Sidecar
	archive  *rig.Scratch
	receiver *rig.Receiver
	// background holds the policy's loops and the sampler.
	background sync.WaitGroup
	// notes has the failures that a real host would shrug off too.
	notes rig.Buffer
	// replacing is set once an update, or a restart of the engine, has ended the first agent.
	replacing atomic.Bool
	// upsetting is held while an upset has the daemon or the engine down.
	upsetting sync.Mutex

	mu sync.Mutex // guards the fields below
	// live is each worker's build folder while a job uses it.
	live [workers]string
	// started counts the crates whose first job has reached its build, or failed.
	started int
	record  record
}

func (o Options) run(ctx context.Context, t trial) (row Row, err error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	r, tasks := &run{trial: t, host: host{containerdStore: o.ContainerdStore}}, design(t.setup.load, t.seed)
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.build(ctx, t, tasks); err != nil {
		return Row{}, err
	}
	if r.record.capacity, err = r.measureCapacity(); err != nil {
		return Row{}, err
	}
	r.record.sick, r.record.hasFault = t.setup.mishap != mishap{}, t.setup.mishap.fault != 0
	r.stream.agent = r.agent
	r.watcher = rig.DiskWatcher{Workspace: r.workspace, Stream: &r.stream, OnPurge: r.recordPurge}

	err = errors.Join(r.serve(ctx, tasks, o.Sidecar), r.stream.failure(), r.awaitLastWords(ctx), r.awaitAlerts(ctx), r.stopSidecar(),
		r.scoreAlerts(ctx), r.scoreNames(ctx), r.scoreAccount(ctx), r.checkIncidents(ctx))
	if o.Keep != "" {
		err = errors.Join(err, r.keep(context.WithoutCancel(ctx), filepath.Join(o.Keep, t.String())))
	}
	return r.record.row(t), err
}

// serve takes the host through the tasks.
func (r *run) serve(ctx context.Context, tasks []task, binary string) error {
	ctx, stop := context.WithCancel(ctx)
	defer r.background.Wait()
	defer stop()
	if err := r.startPolicy(ctx, binary); err != nil {
		return err
	}
	r.every(ctx, 0, sampleEvery, r.sample)
	r.watchPauses(ctx)
	r.startMishap(ctx)
	began := time.Now()
	r.locked(func() { r.record.began, r.record.handedBack = began, 2*len(tasks) })
	r.startUpdate(ctx)
	r.startUpset(ctx)
	err := r.workWhileTheAgentRuns(ctx, tasks)
	if r.replaceAgent(ctx) {
		err = r.workWhileTheAgentRuns(ctx, r.unreported(tasks))
	}
	fenced := (r.policy == Sidecar || r.policy == Script) && r.agent.Await() != nil
	r.locked(func() { r.record.took, r.record.fenced = time.Since(began), fenced })
	r.awaitCheckoutFreed(ctx)
	return cmp.Or(ctx.Err(), err)
}

func (r *run) workWhileTheAgentRuns(ctx context.Context, tasks []task) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	r.every(ctx, 0, sampleEvery, func() {
		if r.agent.Await() != nil {
			end()
		}
	})
	if err := r.runWorkers(ctx, tasks); r.agent.Await() == nil {
		return err
	}
	return nil
}

func (r *run) stopSidecar() error {
	if r.sidecar == nil {
		return nil
	}
	if err := r.sidecar.Stop(); err != nil {
		return fmt.Errorf("the daemon did not end cleanly: %w\n%s", err, r.sidecar.Output())
	}
	return nil
}

// every calls do after first, and again each time that pause has passed since it returned.
func (r *run) every(ctx context.Context, first, pause time.Duration, do func()) {
	r.background.Go(func() {
		for wait := first; rig.Sleep(ctx, wait) == nil; wait = pause {
			do()
		}
	})
}

// after calls do once, unless ctx ends first.
func (r *run) after(ctx context.Context, wait time.Duration, do func()) {
	r.background.Go(func() {
		if rig.Sleep(ctx, wait) == nil {
			do()
		}
	})
}

func (r *run) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *run) note(what string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintf(&r.notes, "%s %s: %v\n", time.Now().UTC().Format(timeOfDay), what, err)
	}
}

func (r *run) sample() {
	work, workErr := r.work.Usage()
	boot, bootErr := r.boot.Usage()
	if workErr == nil && bootErr == nil {
		s := sample{time.Now(), work, boot, min(r.work.RootRoom(work), r.boot.RootRoom(boot))}
		r.locked(func() { r.record.samples = append(r.record.samples, s) })
	}
}
