package docker

// A slow engine cannot be told from a hung one until it answers. So a pass waits long
// for each call, and meanwhile frees what needs no engine.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// A call that takes longer than this is slow.
const (
	slowRead    = 3 * time.Second
	slowRemoval = 10 * time.Second
)

// errDone ends a pass that reached its mark while it waited for the engine.
var errDone = errors.New("the pass is done")

// ask reads from the engine, for as long as the pass needs the answer. read must not touch the pass.
func ask[T any](ctx context.Context, r *run, read func(context.Context) (T, error)) (answer T, err error) {
	reading, cancel := context.WithCancelCause(engine.Patient(ctx))
	defer cancel(nil)
	await(slowRead, func() { answer, err = read(reading) }, func() {
		if r.freeWithoutEngine(ctx); r.pass.Done() {
			cancel(errDone)
		}
	})
	if errors.Is(context.Cause(reading), errDone) {
		err = errDone
	}
	return answer, err
}

// await returns once call has. Until then it calls meanwhile, with a rest that doubles.
func await(rest time.Duration, call, meanwhile func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	for ; ; rest = min(2*rest, slowRemoval) {
		select {
		case <-done:
			return
		case <-time.After(rest):
			meanwhile()
		}
	}
}

// freeWithoutEngine takes the agent's log and the workspace out of turn. What they
// keep, and why they fail, is reported in their own turn.
func (r *run) freeWithoutEngine(ctx context.Context) {
	if r.pass.DryRun || r.onlyLeaked || ctx.Err() != nil {
		return
	}
	kept := slices.Clone(r.pass.Kept)
	r.trimWithoutEngine(ctx)
	if r.opts.WorkspacePruner != nil && !r.pass.Done() && r.layout.holds(r.opts.Workspace) {
		_ = r.opts.WorkspacePruner.Prune(ctx, r.pass)
	}
	r.pass.Kept = kept
}

func (r *run) containers(ctx context.Context) (containers, error) {
	return ask(ctx, r, func(ctx context.Context) (containers, error) { return r.observeContainers(ctx, r.opts) })
}

// inspect describes a sandbox afresh. One that hangs must not hold up all that comes
// after it, so only the last round waits long.
func (r *run) inspect(ctx context.Context, id string) (engine.Details, error) {
	return ask(ctx, r, func(patient context.Context) (engine.Details, error) {
		if r.lastRound {
			return r.inventory.Inspect(patient, id)
		}
		brief, cancel := context.WithTimeout(patient, slowRead+time.Second)
		defer cancel()
		return r.inventory.Inspect(brief, id)
	})
}
