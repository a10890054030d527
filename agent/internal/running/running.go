// Package running finds the agent and its running jobs, and measures the space
// that each job takes. It changes nothing.
package running

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// lookEvery is the time between two listings of the containers.
var lookEvery = map[plan.Pace]time.Duration{plan.Calm: 4 * time.Second, plan.Near: time.Second, plan.Urgent: 200 * time.Millisecond}

// walkWait is how long a look waits for its walks. A slower one counts in a later look.
const walkWait = 100 * time.Millisecond

// Job is the newest sandbox of one of crater's slots.
type Job struct {
	process.Container
	Slot    rustwide.Slot
	Created time.Time
	// Running is also true of a paused sandbox.
	Running, Paused bool
	process.Activity
	Uses []Use
}

// Use is what a job has written in one place.
type Use struct {
	Place  incident.Place
	Path   string
	Device uint64
	plan.Growth
}

// Agent is the agent's container. Its JSON is a stored format.
type Agent struct {
	process.Container
	Started time.Time `json:"started"`
	// Containerd is the socket of the containerd that runs it, if that shows.
	Containerd string `json:"containerd,omitempty"`
}

// RunsOn reports that the agent's containerd is the one at address.
func (a Agent) RunsOn(address string) bool {
	// /var/run is a link to /run.
	return a.Containerd != "" && strings.TrimPrefix(a.Containerd, "/var") == strings.TrimPrefix(strings.TrimPrefix(address, "unix://"), "/var")
}

// Look is what ran at one moment.
type Look struct {
	// At is when the engine listed its containers. While it does not answer, the
	// jobs stay as they were then.
	At   time.Time
	Jobs []Job
	// Agent is zero unless one runs that serves this workspace.
	Agent Agent
}

// Meter takes looks. It is safe for concurrent use.
type Meter struct {
	client    *engine.Client
	workspace string
	agentName string
	walks     *tree.Meter
	hurry     chan struct{}

	// Only Run uses these.
	look  Look
	boxes map[string]*sandbox

	mu       sync.Mutex
	paces    map[uint64]plan.Pace // by device
	pace     plan.Pace            // the fastest of them
	followed []string
}

type sandbox struct {
	process.Container
	paused bool
	gauges []*gauge
}

// New returns a meter. known is the agent as last seen, for a start at which the
// engine is down.
func New(client *engine.Client, workspace, agentName string, known Agent) *Meter {
	return &Meter{
		client: client, workspace: workspace, agentName: agentName, walks: tree.NewMeter(), hurry: make(chan struct{}, 1),
		look: Look{Agent: known}, boxes: map[string]*sandbox{},
	}
}

// SetPaces says how closely to measure each device. Containers are listed at the
// fastest of these paces and least.
func (m *Meter) SetPaces(paces map[uint64]plan.Pace, least plan.Pace) {
	pace := least
	for _, p := range paces {
		pace = max(pace, p)
	}
	m.mu.Lock()
	faster := pace > m.pace
	m.paces, m.pace = paces, pace
	m.mu.Unlock()
	if faster {
		m.Hurry()
	}
}

// Follow names the sandboxes that may have been paused.
func (m *Meter) Follow(sandboxes []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followed = sandboxes
}

// Hurry asks for a look at once.
func (m *Meter) Hurry() {
	select {
	case m.hurry <- struct{}{}:
	default:
	}
}

// Run calls report with each look until ctx ends.
func (m *Meter) Run(ctx context.Context, report func(Look)) {
	for ctx.Err() == nil {
		m.takeLook(ctx)
		report(m.look)
		m.mu.Lock()
		wait := lookEvery[m.pace]
		m.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-m.hurry:
		case <-time.After(pause.OnBeat(wait)):
		}
	}
}

func (m *Meter) takeLook(ctx context.Context) {
	at := time.Now()
	listed, err := m.client.ListContainers(ctx)
	if !m.look.Agent.Alive() {
		m.look.Agent = Agent{}
	}
	if err != nil { // the probes report an engine that fails
		return
	}
	workspace := engine.WorkspaceAt(m.workspace)
	m.findAgent(ctx, workspace, listed)
	jobs := m.findJobs(ctx, workspace, listed)
	m.measure(ctx, jobs)
	m.look.At, m.look.Jobs = at, jobs
}

func (m *Meter) findAgent(ctx context.Context, workspace engine.Workspace, listed []engine.Listed) {
	i := slices.IndexFunc(listed, func(c engine.Listed) bool { return c.Name == m.agentName && c.Running && !workspace.ServesAnother(c) })
	if i >= 0 && listed[i].ID == m.look.Agent.ID {
		return
	}
	m.look.Agent = Agent{}
	if i < 0 {
		return
	}
	details, _ := m.client.InspectContainer(ctx, listed[i].ID) // the next look tries again
	if first := (process.Container{ID: details.ID, PID: details.PID}); first.Alive() {
		m.look.Agent = Agent{first, details.Started, first.Containerd()}
	}
}

// findJobs keeps a sandbox that has exited, as it still holds what it wrote. Of a
// slot's sandboxes all but the newest have leaked.
func (m *Meter) findJobs(ctx context.Context, workspace engine.Workspace, listed []engine.Listed) (jobs []Job) {
	newest := map[rustwide.Slot]engine.Listed{}
	for _, c := range listed {
		if !workspace.MayBeSandbox(c) {
			continue
		}
		details, _ := m.client.InspectContainer(ctx, c.ID) // a failure shows again below
		details.Listed = c
		box, ok := workspace.Sandbox(details)
		if old, has := newest[box.Slot]; ok && box.Slot.Other() != "" && (!has || c.Created.After(old.Created) || c.Created.Equal(old.Created) && c.Running) {
			newest[box.Slot] = c
		}
	}
	m.mu.Lock()
	followed := m.followed
	m.mu.Unlock()
	table, boxes := sync.OnceValue(process.Scan), map[string]*sandbox{}
	for slot, c := range newest {
		box := m.boxes[c.ID]
		isNew := box == nil || (c.Running && box.PID == 0)
		// On a full disk Docker cannot update its list, and only an inspection shows a pause.
		if isNew || c.Paused || box.paused || slices.Contains(followed, c.ID) {
			details, err := m.client.InspectContainer(ctx, c.ID)
			switch {
			case err != nil && (isNew || engine.IsNotFound(err)):
				continue
			case err != nil:
			case isNew:
				box = m.newSandbox(slot, details)
				fallthrough
			default:
				c.Running, box.paused = details.Running, details.Paused
			}
		}
		boxes[c.ID] = box
		job := Job{Container: box.Container, Slot: slot, Created: c.Created, Running: c.Running, Paused: box.paused}
		if c.Running {
			job.Activity = table().Activity(box.Container)
		}
		jobs = append(jobs, job)
	}
	m.boxes = boxes
	return slices.SortedFunc(slices.Values(jobs), func(a, b Job) int { return cmp.Compare(a.Slot, b.Slot) })
}

func (m *Meter) newSandbox(slot rustwide.Slot, c engine.Details) *sandbox {
	box := &sandbox{Container: process.Container{ID: c.ID, PID: c.PID}}
	add := func(place incident.Place, path string, since time.Time) {
		var stat unix.Stat_t
		if path != "" && unix.Stat(filepath.Dir(path), &stat) == nil {
			// File times come from a clock that lags by a tick.
			box.gauges = append(box.gauges, &gauge{place: place, path: path, device: stat.Dev, since: since.Add(-20 * time.Millisecond)})
		}
	}
	// Rustwide makes the source before an attempt's first sandbox. A newer one, or
	// none, shows that the target is no longer this sandbox's.
	began := c.Created
	source, err := tree.Stat(filepath.Join(m.workspace, slot.SourceDir()))
	if err == nil && source.Changed.Before(began) {
		began = source.Changed
	}
	if c.Running || began != c.Created {
		add(incident.InTarget, filepath.Join(m.workspace, slot.Dir(), rustwide.Target), began)
	}
	add(incident.InLayer, c.WritableLayer(), c.Created)
	add(incident.InLog, c.LogPath, c.Created)
	return box
}

// measure starts the walks that are due, and fills in each job's uses.
func (m *Meter) measure(ctx context.Context, jobs []Job) {
	var walks sync.WaitGroup
	m.mu.Lock()
	for _, job := range jobs {
		for _, g := range m.boxes[job.ID].gauges {
			if !g.due(m.paces[g.device]) {
				continue
			}
			g.walking = true
			walks.Go(func() {
				began, space := time.Now(), g.measure(ctx, m.walks, job.PIDs)
				m.mu.Lock()
				defer m.mu.Unlock()
				g.add(began, space)
			})
		}
	}
	m.mu.Unlock()
	if len(jobs) > 0 {
		waiting, stop := context.WithTimeout(ctx, walkWait)
		go func() {
			walks.Wait()
			stop()
		}()
		<-waiting.Done()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range jobs {
		for _, g := range m.boxes[jobs[i].ID].gauges {
			jobs[i].Uses = append(jobs[i].Uses, Use{g.place, g.path, g.device, plan.GrowthOf(g.samples)})
		}
	}
}
