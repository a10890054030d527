// Package docker frees the disks of Docker and containerd, in order of harm:
// leaked sandboxes, images, the build cache, then oversized logs. It also says
// what fills them. docs/docker.md gives the rules and why they are safe.
package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Pruner prunes one engine. It is safe for concurrent use, and beside other
// processes that prune the same engine.
type Pruner struct {
	client *engine.Client
	memory *memory
	now    func() time.Time
	clock  stepWatch

	mu             sync.Mutex
	opts           Options
	containerdRoot string // the last one known
}

// New returns a pruner for the engine at host, and makes no connection yet.
// remembered is an earlier result of Remembered. It may be stale or nil, and is
// ignored if it cannot be read: knowing less only keeps more.
func New(host string, opts Options, remembered []byte) (*Pruner, error) {
	client, err := engine.New(host)
	if err != nil {
		return nil, err
	}
	return &Pruner{client: client, memory: recall(remembered, time.Now()), now: time.Now, opts: opts}, nil
}

// Close drops idle connections.
func (p *Pruner) Close() error { return p.client.Close() }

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
func (p *Pruner) SawInLog(image string) { p.memory.sawInLog(image, p.now()) }

// Remembered returns what the engine cannot tell after a restart, such as the
// agent's pin. The bytes are the same while nothing changes, and on a busy host
// change about once a minute.
func (p *Pruner) Remembered() []byte { return p.memory.marshal() }

// Prune frees what the engine holds on the pass's filesystem. A removal that
// fails is recorded as an action with an error, and the pass goes on; the error
// returned says why the engine could not be asked.
func (p *Pruner) Prune(ctx context.Context, pass *prune.Pass) error {
	s := &sweep{Pruner: p, pass: pass, opts: p.options(), gone: map[string]bool{}}
	err := s.run(ctx)
	if err != nil && ctx.Err() == nil {
		// An engine on a full disk may be unable to start, and a log needs no engine.
		s.trimWithoutEngine()
	}
	return err
}

// sweep is the state of one pass.
type sweep struct {
	*Pruner
	pass   *prune.Pass
	opts   Options
	layout layout
	// gone holds the IDs of what was removed, or in a dry run would have been.
	gone map[string]bool
	// cramped reports that a removal failed for lack of space, and freed that
	// something went after that.
	cramped, freed bool
}

func (s *sweep) run(ctx context.Context) (err error) {
	if s.layout, err = s.locate(ctx, s.pass.Path); err != nil {
		return err
	}
	s.memory.noteEngine(s.layout.Version)
	if !s.layout.rootHere && !s.layout.layersHere {
		return s.layout.unknown
	}
	kept := len(s.pass.Kept)
	if err = s.stages(ctx); err == nil && s.freed && !s.pass.Done() {
		s.pass.Kept = s.pass.Kept[:kept]
		err = s.stages(ctx)
	}
	return errors.Join(err, s.layout.unknown)
}

func (s *sweep) stages(ctx context.Context) error {
	for _, stage := range []func(context.Context) error{s.sandboxes, s.images, s.buildCache, s.logs} {
		if s.pass.Done() {
			return nil
		}
		if err := stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

// remove takes one step and records it. action.Bytes is an estimate, which the
// measured gain replaces. An error ends the pass.
func (s *sweep) remove(ctx context.Context, id string, action incident.Action, step func() error) error {
	before, _ := s.pass.Disk() // without a reading the estimate stands
	// The engine must write to remove, and a removal that fails halfway is worse
	// than one that waits.
	if before.Full() && s.pass.ReleaseReserves() {
		before, _ = s.pass.Disk()
	}
	var err error
	if !s.pass.DryRun {
		if err = step(); engine.IsFull(err) && s.pass.ReleaseReserves() {
			before, _ = s.pass.Disk()
			err = step()
		}
	}
	switch {
	case engine.IsNotFound(err): // its owner or another prune was first
		s.gone[id] = true
		return nil
	case engine.IsConflict(err):
		s.pass.Keep(action.Kind, action.What, "the engine says that it is in use", action.Bytes)
		return nil
	case err != nil:
		action.Error, action.Bytes, action.Inodes = err.Error(), 0, 0
		s.pass.RecordAction(action)
		s.cramped = s.cramped || engine.IsFull(err)
		if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("remove %s %s: %w", action.Kind, action.What, err)
		}
		return nil
	}
	if after, err := s.pass.Disk(); !s.pass.DryRun && err == nil && before.TotalBytes > 0 && after.FreeBytes > before.FreeBytes {
		action.Bytes = after.FreeBytes - before.FreeBytes
		action.Inodes = after.FreeInodes - min(before.FreeInodes, after.FreeInodes)
	}
	s.did(id, action)
	return nil
}

func (s *sweep) did(id string, action incident.Action) {
	s.gone[id], s.freed = true, s.cramped
	s.pass.RecordAction(action)
}

// buildCache is a stranger's, since crater builds no images: only the wider
// policy touches it.
func (s *sweep) buildCache(ctx context.Context) error {
	if s.opts.Images != UnusedImages || !s.layout.layersHere {
		return nil
	}
	records, err := s.client.BuildCache(ctx, true)
	action := incident.Action{Kind: incident.BuildCache, What: "build cache", Why: `idle, and the policy is "unused"`}
	if err != nil {
		s.pass.Keep(action.Kind, action.What, "the engine could not list it", 0)
		return ctx.Err()
	}
	for _, r := range records {
		if r.InUse || s.recent(r.Used) {
			s.pass.Keep(action.Kind, action.What, tooRecent, r.Size)
		} else {
			action.Bytes += r.Size
		}
	}
	if action.Bytes == 0 {
		return nil
	}
	return s.remove(ctx, action.What, action, func() error { return s.client.PruneBuildCache(ctx, s.opts.MinAge) })
}

const tooRecent = "arrived or was used within min_age"

func (s *sweep) recent(t time.Time) bool { return s.now().Sub(t) < s.opts.MinAge }

// Removables lists the kinds that the pruner removes or trims.
func Removables() []prune.Removable {
	return []prune.Removable{
		{Kind: incident.Sandbox, Group: "leaked sandboxes"},
		{Kind: incident.Image, Group: "images"},
		{Kind: incident.BuildCache, Group: "build cache"},
		{Kind: incident.ContainerLog}, // each log is named by itself
	}
}
