package running

// This file measures each job's footprint: the most that it added to its target and its layer,
// and the most memory that it used. It follows events, since most jobs end between two looks.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// sampleEvery is the time between two looks at a running sandbox's memory and layer. Both go with the sandbox.
	sampleEvery = 500 * time.Millisecond
	// layerRest and targetRest are how many times as long as a walk took the next one waits.
	// Each sandbox's layer rests alone, and all targets together.
	layerRest  = 100
	targetRest = 9
	maxEvents  = 64
)

// Footprint is what one of a job's sandboxes has taken. It has no crate's name.
type Footprint struct {
	Slot    rustwide.Slot
	Created time.Time
	Most    tally.Footprint
}

// Scale measures the workspace's sandboxes. It is safe for concurrent use.
type Scale struct {
	inventory *engine.Inventory
	workspace string
	report    func(Footprint)
	walks     *tree.Meter
	// started and ended wake the two halves of Run.
	started, ended chan struct{}
	// events wait for Run, which may wait for a disk. missed is set when one finds no room.
	events chan event
	missed atomic.Bool

	mu      sync.Mutex
	running map[string]*sandbox // by ID
	// waiting holds at most one sandbox for each slot, whose target has yet to be walked.
	waiting map[rustwide.Slot]*sandbox
}

type event struct {
	engine.Event
	container engine.Details
}

type sandbox struct {
	Footprint
	memory   probes.MemoryPeak
	layerDir string
	layerDue time.Time
	// Its attempt wrote to the target between these times.
	began, ended time.Time
}

// NewScale returns a Scale that calls report once for each sandbox, after it has stopped. The
// inventory must pass its events to Listen.
func NewScale(inventory *engine.Inventory, workspace string, report func(Footprint)) *Scale {
	return &Scale{
		inventory: inventory, workspace: workspace, report: report, walks: tree.NewMeter(), events: make(chan event, maxEvents),
		started: make(chan struct{}, 1), ended: make(chan struct{}, 1), running: map[string]*sandbox{}, waiting: map[rustwide.Slot]*sandbox{},
	}
}

// Listen is an engine.Listener. It never waits, since that would hold up the other listeners.
func (s *Scale) Listen(_ context.Context, e engine.Event, c engine.Details) {
	select {
	case s.events <- event{e, c}:
	default:
		s.missed.Store(true)
	}
}

func (s *Scale) takeEvents(ctx context.Context) {
	for {
		select {
		case e := <-s.events:
			s.take(ctx, e)
		case <-ctx.Done():
			return
		}
		if len(s.events) == 0 && s.missed.Swap(false) {
			s.catchUp(ctx)
		}
	}
}

func (s *Scale) take(ctx context.Context, e event) {
	switch e.Kind {
	case engine.Connected:
		s.catchUp(ctx)
	case engine.ContainerStarted:
		s.begin(e.container)
	case engine.ExecDied:
		s.sample(ctx, e.ID)
	case engine.ContainerDied, engine.ContainerRemoved:
		s.end(ctx, e.ID, e.At)
	}
}

// catchUp finds what started and stopped while no events arrived.
func (s *Scale) catchUp(ctx context.Context) {
	all, err := s.inventory.List(engine.Patient(ctx))
	if err != nil {
		return
	}
	all = slices.DeleteFunc(all, func(c engine.Details) bool { return !c.Running })
	for _, id := range s.runningIDs() {
		if !slices.ContainsFunc(all, func(c engine.Details) bool { return c.ID == id }) {
			s.end(ctx, id, time.Now())
		}
	}
	for _, c := range all {
		s.begin(c)
	}
}

func (s *Scale) runningIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.running))
}

func (s *Scale) begin(c engine.Details) {
	job, ok := engine.WorkspaceAt(s.workspace).Sandbox(c)
	if !ok || !c.Inspected {
		return
	}
	began := attemptBegan(job.Source, c)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[c.ID] == nil {
		s.running[c.ID] = &sandbox{Footprint: Footprint{Slot: job.Slot, Created: c.Created}, memory: probes.NewMemoryPeak(c.PID, c.ID), layerDir: c.LayerDir, began: began}
	}
	pause.Wake(s.started)
}

// sample reads a sandbox's memory, and walks its layer unless that rests.
func (s *Scale) sample(ctx context.Context, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	box := s.running[id]
	if box == nil {
		return
	}
	box.Most.MemoryBytes = box.memory.Sample()
	began := time.Now()
	if box.layerDir == "" || began.Before(box.layerDue) {
		return
	}
	s.mu.Unlock()
	taken := uint64(measure(ctx, s.walks, box.layerDir, time.Time{}, time.Time{}).Bytes)
	s.mu.Lock()
	box.Most.LayerBytes, box.layerDue = max(box.Most.LayerBytes, taken), time.Now().Add(layerRest*time.Since(began))
}

func (s *Scale) end(ctx context.Context, id string, at time.Time) {
	s.mu.Lock()
	box := s.running[id]
	if box != nil {
		box.layerDue = time.Time{}
	}
	s.mu.Unlock()
	if box == nil {
		return
	}
	s.sample(ctx, id)

	s.mu.Lock()
	delete(s.running, id)
	box.ended = at
	// Where the walks fall behind, the longer attempt is the one that may be large.
	other := s.waiting[box.Slot]
	if other != nil && other.ended.Sub(other.began) > at.Sub(box.began) {
		box, other = other, box
	}
	s.waiting[box.Slot] = box
	var unwalked *Footprint
	if other != nil {
		unwalked = new(other.Footprint)
	}
	s.mu.Unlock()
	pause.Wake(s.ended)
	if unwalked != nil {
		s.report(*unwalked)
	}
}

// Run measures until ctx ends. While no sandbox runs, it only waits.
func (s *Scale) Run(ctx context.Context) {
	var walking sync.WaitGroup
	defer walking.Wait()
	walking.Go(func() { s.takeEvents(ctx) })
	walking.Go(func() {
		for await(ctx, s.ended) {
			for busy := true; busy; {
				began := time.Now()
				busy = s.walkNextTarget(ctx) && pause.For(ctx, targetRest*time.Since(began))
			}
		}
	})
	for await(ctx, s.started) {
		for len(s.runningIDs()) > 0 && pause.For(ctx, pause.OnBeat(sampleEvery)) {
			for _, id := range s.runningIDs() {
				s.sample(ctx, id)
			}
		}
	}
}

// walkNextTarget takes the sandbox that has waited longest, and reports whether there was one.
func (s *Scale) walkNextTarget(ctx context.Context) bool {
	s.mu.Lock()
	if len(s.waiting) == 0 {
		s.mu.Unlock()
		return false
	}
	box := *slices.MinFunc(slices.Collect(maps.Values(s.waiting)), func(a, b *sandbox) int { return a.ended.Compare(b.ended) })
	delete(s.waiting, box.Slot)
	s.mu.Unlock()
	box.Most.TargetBytes = uint64(measure(ctx, s.walks, targetOf(s.workspace, box.Slot), box.began.Add(-tree.ClockLag), box.ended).Bytes)
	s.report(box.Footprint)
	return true
}

func await(ctx context.Context, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}
