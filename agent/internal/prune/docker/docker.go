package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Pruner prunes one engine. It is safe for concurrent use, and beside other
// processes that prune the same engine.
type Pruner struct {
	inventory *engine.Inventory
	client    *engine.Client
	memo      *memo
	now       func() time.Time
	clock     stepWatch

	mu             sync.Mutex
	opts           Options
	containerdRoot string // the last one known
}

// New returns a pruner for the inventory's engine, and makes no connection yet.
// remembered is an earlier result of Remembered. It may be stale or nil, and is
// ignored if it cannot be read: knowing less only keeps more.
func New(inventory *engine.Inventory, opts Options, remembered []byte) *Pruner {
	return &Pruner{inventory: inventory, client: inventory.Client(), memo: loadMemo(remembered, time.Now()), now: time.Now, opts: opts}
}

// SetOptions applies from the next pass on.
func (p *Pruner) SetOptions(opts Options) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opts = opts
}

func (p *Pruner) options() Options {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opts
}

// SawInLog notes that the agent just pulled the image or made a sandbox from it.
func (p *Pruner) SawInLog(image string) { p.memo.noteMention(image, p.now()) }

// NewestSandboxImage returns the sandbox image that a new agent would use, or nothing if there is none here.
func (p *Pruner) NewestSandboxImage(ctx context.Context) string {
	images, _ := p.client.ListImages(engine.Patient(ctx)) // the probes report an engine that fails
	for _, img := range images {
		for _, name := range img.Names {
			if engine.ParseImageName(name).Tag == "latest" && matches(p.options().SandboxImages, name) {
				return img.ID
			}
		}
	}
	return ""
}

// Remembered returns what the engine cannot tell after a restart, such as the
// agent's pin. The bytes are the same while nothing changes, and on a busy host
// change about once a minute.
func (p *Pruner) Remembered() []byte { return p.memo.marshal() }

// Prune frees what the engine holds on the pass's filesystem. A removal that
// fails is recorded as an action with an error, and the pass goes on; the error
// returned says what the engine could not be asked. A slow engine only delays it.
func (p *Pruner) Prune(ctx context.Context, pass *prune.Pass) error {
	r := &run{Pruner: p, pass: pass, opts: p.options(), gone: map[string]bool{}}
	err := r.pruneEngine(ctx)
	if errors.Is(err, errDone) {
		return nil
	}
	if err != nil && ctx.Err() == nil {
		// An engine on a full disk may be unable to start, and a log needs no engine.
		r.trimWithoutEngine(ctx)
	}
	return err
}

// run is the state of one pass.
type run struct {
	*Pruner
	pass   *prune.Pass
	opts   Options
	layout layout
	// gone holds the IDs of what was removed, or in a dry run would have been.
	gone map[string]bool
	// lackedSpace reports that a removal failed for lack of space, and freedSince
	// that something went after that.
	lackedSpace, freedSince bool
	// missed is why this round of the stages left something out and went on.
	missed    error
	lastRound bool
	// These are for RemoveLeaked.
	agentEnded            time.Time
	onlyLeaked, undecided bool
}

func (r *run) pruneEngine(ctx context.Context) (err error) {
	path := r.pass.Path
	if r.layout, err = ask(ctx, r, func(ctx context.Context) (layout, error) { return r.locate(ctx, path, engine.LongLimit) }); err != nil {
		return err
	}
	r.memo.noteEngine(r.layout.Version)
	if !r.layout.rootHere && !r.layout.layersHere {
		return r.layout.unknown
	}
	kept := slices.Clone(r.pass.Kept)
	err = r.stages(ctx)
	if err == nil && (r.freedSince || r.missed != nil) && !r.pass.Done() {
		r.pass.Kept, r.missed, r.lastRound = kept, nil, true
		err = r.stages(ctx)
	}
	if err == nil && !r.pass.Done() {
		err = r.missed
	}
	return errors.Join(err, r.layout.unknown)
}

func (r *run) stages(ctx context.Context) error {
	for _, stage := range []func(context.Context) error{r.sandboxes, r.images, r.buildCache, r.logs} {
		if r.pass.Done() {
			return nil
		}
		if err := stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

// remove takes one step and records it. action.Bytes is an estimate for a dry
// run. A real one counts only what the disk gains, since the engine can report
// success and still hold the data. An error ends the pass.
func (r *run) remove(ctx context.Context, id string, action incident.Action, step func() error) error {
	before, _ := r.pass.Disk() // without a reading nothing counts as freed
	var err error
	try := func() {
		await(slowRemoval, func() { err = step() }, func() {
			// What goes meanwhile is not this step's gain.
			bytes, inodes := r.pass.Sum()
			r.freeWithoutEngine(ctx)
			bytesNow, inodesNow := r.pass.Sum()
			before.FreeBytes += bytesNow - bytes
			before.FreeInodes += inodesNow - inodes
		})
	}
	// The engine must write to remove, and a removal that fails halfway is worse
	// than one that waits.
	if before.Full() && r.pass.ReleaseReserves() {
		before, _ = r.pass.Disk()
	}
	if !r.pass.DryRun {
		try()
		if engine.IsFull(err) && r.pass.ReleaseReserves() {
			before, _ = r.pass.Disk()
			try()
		}
	}
	switch {
	case engine.IsNotFound(err): // its owner or another prune was first
		r.gone[id] = true
		return nil
	case engine.IsConflict(err):
		r.pass.Keep(action.Kind, action.What, "the engine says that it is in use", action.Bytes)
		return nil
	case err != nil:
		action.Error, action.Bytes, action.Inodes = err.Error(), 0, 0
		r.pass.RecordAction(action)
		r.lackedSpace = r.lackedSpace || engine.IsFull(err)
		if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("remove %s %s: %w", action.Kind, action.What, err)
		}
		return nil
	}
	if !r.pass.DryRun {
		action.Bytes, action.Inodes = 0, 0
		if after, err := r.pass.Disk(); err == nil && before.TotalBytes > 0 {
			action.Bytes = after.FreeBytes - min(before.FreeBytes, after.FreeBytes)
			action.Inodes = after.FreeInodes - min(before.FreeInodes, after.FreeInodes)
		}
	}
	r.recordRemoved(id, action)
	return nil
}

func (r *run) recordRemoved(id string, action incident.Action) {
	r.gone[id], r.freedSince = true, r.lackedSpace
	r.pass.RecordAction(action)
}

// buildCache is not crater's, which builds no images: only the wider
// policy touches it.
func (r *run) buildCache(ctx context.Context) error {
	const what = "build cache"
	if !r.opts.AnyImage || !r.layout.layersHere || r.gone[what] {
		return nil
	}
	records, err := ask(ctx, r, func(ctx context.Context) ([]engine.CacheRecord, error) { return r.client.BuildCache(ctx, true) })
	action := incident.Action{Kind: incident.BuildCache, What: what, Why: `idle, and the policy is "unused"`}
	if err != nil {
		r.pass.Keep(action.Kind, action.What, "the engine could not list it", 0)
		r.missed = err
		return ctx.Err()
	}
	for _, record := range records {
		if record.InUse || r.recent(record.Used) {
			r.pass.Keep(action.Kind, action.What, tooRecent, record.Size)
		} else {
			action.Bytes += record.Size
		}
	}
	if action.Bytes == 0 {
		return nil
	}
	return r.remove(ctx, action.What, action, func() error { return r.client.PruneBuildCache(ctx, r.opts.MinAge) })
}

const tooRecent = "arrived or was used within min_age"

func (r *run) recent(t time.Time) bool { return r.now().Sub(t) < r.opts.MinAge }

// Removables lists the kinds that the pruner removes or trims.
func Removables() []incident.Kind {
	return []incident.Kind{incident.Sandbox, incident.Image, incident.BuildCache, incident.ContainerLog}
}
