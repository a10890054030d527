package agent

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// runner carries out effects, and hands their results back to the policy. The
// main loop owns it. Each effect that acts on the host has a file of its own.
type runner struct {
	*host
	tracker *tracker.Tracker
	guards  *guard.Set
	judge   *judge.Judge

	log     *slog.Logger
	tasks   *tasks
	store   *store
	counter counter
	hold    *cargolock.Hold
	// dryRun is cfg.DryRun, for a step that has waited beside the loop.
	dryRun atomic.Bool
	// disks are the filesystems as the policy last saw them.
	disks      []filesystem
	stopPrune  map[incident.Resource]context.CancelFunc
	stopRepair context.CancelFunc
	withheld   map[incident.Resource]*atomic.Bool
	// look is the agent and its jobs as the policy last saw them.
	look running.Look
	// afterCommit waits for the next commit. With sendAtOnce, that puts off no message.
	afterCommit []func()
	sendAtOnce  bool
}

// onceStored runs work beside the loop once the policy's state is in the ledger, or
// limit has passed. Work is not cut short by a stop, and returns its result for the loop.
func (r *runner) onceStored(limit time.Duration, work func(context.Context) func()) {
	r.afterCommit = append(r.afterCommit, func() {
		r.tasks.group.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), limit)
			defer cancel()
			_ = r.store.ledger.Flush(ctx) // no step depends on a write
			r.tasks.post(work(context.Background()))
		})
	})
}

func (r *runner) run(effects []effect.Effect) { effect.Run(r, effects) }

func (r *runner) Recorder() effect.Recorder { return r.tracker }

// disk returns the filesystem that an effect names.
func (r *runner) disk(resource incident.Resource) filesystem {
	return r.disks[slices.IndexFunc(r.disks, func(f filesystem) bool { return f.resource == resource })]
}

func (r *runner) Log(e effect.Log) {
	r.log.LogAttrs(context.Background(), e.Level, e.Message, e.Attrs...)
}

func (r *runner) StorePosition(e effect.StorePosition) { r.store.savePosition(e.Source, e.Position) }

func (r *runner) PruneAfterFailure(e effect.PruneAfterFailure) {
	r.run(r.guards.Of(e.Disk).JobFailed(e.At))
}

func (r *runner) RepairAfresh(effect.RepairAfresh) {
	r.guards.Of(incident.WorkspaceDisk).RepairAfresh()
}

func (r *runner) RetryWrites(effect.RetryWrites) { r.run(r.judge.RetryWrites(time.Now())) }
