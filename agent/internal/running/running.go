// Package running finds the agent and its running jobs, measures the space that each
// job takes, and frees that of a job which is given up.
package running

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// lookEvery is the time between two looks.
var lookEvery = map[plan.Pace]time.Duration{plan.Calm: 4 * time.Second, plan.Near: time.Second, plan.Urgent: 200 * time.Millisecond}

// listLimit outlasts a slow engine. A listing that hangs keeps paused jobs waiting this long.
const listLimit = 20 * time.Second

// A look waits this long for the engine's listing, and for its walks. A slower one counts in a later look.
const (
	listWait = 500 * time.Millisecond
	walkWait = 100 * time.Millisecond
)

// Agent is the agent's container. Its JSON is a stored format.
type Agent struct {
	process.Container
	Started time.Time `json:"started"`
	// Containerd is the socket of the containerd that runs it, if that shows.
	Containerd string `json:"containerd,omitempty"`
	// AutoRemove reports --rm, which rules out a restart policy.
	AutoRemove bool `json:"auto_remove,omitempty"`
}

// RunsOn reports that the agent's containerd is the one at address.
func (a Agent) RunsOn(address string) bool {
	// /var/run is a link to /run.
	return a.Containerd != "" && strings.TrimPrefix(a.Containerd, "/var") == strings.TrimPrefix(strings.TrimPrefix(address, "unix://"), "/var")
}

// Look is what ran at one moment.
type Look struct {
	// At is when the engine listed its containers. While it does not answer, the
	// jobs are those that it listed then, and are still measured.
	At   time.Time
	Jobs []snapshot.Job
	// Agent is zero unless one runs that serves this workspace.
	Agent Agent
}

// listing is the engine's containers as of a time. It is zero if the engine failed, which the probes report.
type listing struct {
	at  time.Time
	all []engine.Details
}

// Meter takes looks. It is safe for concurrent use.
type Meter struct {
	inventory *engine.Inventory
	workspace string
	agentName string
	walks     *tree.Meter
	hurry     chan struct{}

	// These belong to the goroutine that takes looks.
	look   Look
	listed listing
	gauges map[string][]*gauge // by sandbox

	mu    sync.Mutex
	paces map[uint64]plan.Pace // by device
	pace  plan.Pace            // the fastest of them
}

// New returns a meter. known is the agent as last seen, for a start at which the
// engine is down.
func New(inventory *engine.Inventory, workspace, agentName string, known Agent) *Meter {
	return &Meter{inventory: inventory, workspace: workspace, agentName: agentName, walks: tree.NewMeter(), hurry: make(chan struct{}, 1), look: Look{Agent: known}}
}

// SetPaces says how closely to measure each device. Looks are taken at the fastest of these paces and least.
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

// Hurry asks for a look at once.
func (m *Meter) Hurry() {
	pause.Wake(m.hurry)
}

// Run calls report with each look until ctx ends.
//
// An engine is slowest just as its disk fills. It is asked patiently and one listing at a time,
// since it might never finish a listing that is given up and asked for again.
func (m *Meter) Run(ctx context.Context, report func(Look)) {
	report(m.Look(ctx))
	for m.awaitNextLook(ctx) {
		answer := make(chan listing, 1)
		go func() {
			limited, cancel := context.WithTimeout(engine.Patient(ctx), listLimit)
			defer cancel()
			answer <- m.list(limited)
		}()
		for answered := false; !answered; {
			var latest listing
			select {
			case latest = <-answer:
				answered = true
			case <-time.After(listWait):
			}
			report(m.lookWith(ctx, latest))
		}
	}
}

// awaitNextLook reports false once ctx has ended.
func (m *Meter) awaitNextLook(ctx context.Context) bool {
	m.mu.Lock()
	wait := lookEvery[m.pace]
	m.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-m.hurry:
	case <-time.After(pause.OnBeat(wait)):
	}
	return ctx.Err() == nil
}

// Look takes one. It must not be called beside Run.
func (m *Meter) Look(ctx context.Context) Look { return m.lookWith(ctx, m.list(ctx)) }

func (m *Meter) list(ctx context.Context) listing {
	at := time.Now()
	all, err := m.inventory.List(ctx)
	if err != nil {
		return listing{}
	}
	return listing{at, all}
}

// lookWith goes by the last listing if latest is zero.
func (m *Meter) lookWith(ctx context.Context, latest listing) Look {
	workspace := engine.WorkspaceAt(m.workspace)
	if !m.look.Agent.Alive() {
		m.look.Agent = Agent{}
	}
	if !latest.at.IsZero() {
		m.listed = latest
		m.findAgent(workspace, latest.all)
	}
	m.look.At, m.look.Jobs = m.listed.at, m.findJobs(ctx, workspace, latest.at.IsZero())
	return m.look
}

func (m *Meter) findAgent(workspace engine.Workspace, all []engine.Details) {
	i := slices.IndexFunc(all, func(c engine.Details) bool {
		return c.Name == m.agentName && c.Running && !workspace.ServesAnother(c.Listed)
	})
	if i >= 0 && all[i].ID == m.look.Agent.ID {
		return
	}
	m.look.Agent = Agent{}
	if i < 0 {
		return
	}
	if first := (process.Container{ID: all[i].ID, PID: all[i].PID}); first.Alive() {
		m.look.Agent = Agent{first, all[i].Started, first.Containerd(), all[i].AutoRemove}
	}
}

// findJobs keeps a sandbox that has exited, as it still holds what it wrote. Of a
// slot's sandboxes all but the newest have leaked. stale reports an old listing.
func (m *Meter) findJobs(ctx context.Context, workspace engine.Workspace, stale bool) (jobs []snapshot.Job) {
	newest := map[rustwide.Slot]engine.Details{}
	for _, c := range m.listed.all {
		if box, ok := workspace.Sandbox(c); ok && box.Slot.Other() != "" && c.Created.After(newest[box.Slot].Created) {
			newest[box.Slot] = c
		}
	}
	table, gauges, pids := sync.OnceValue(process.Scan), map[string][]*gauge{}, map[string][]int{}
	for _, slot := range slices.Sorted(maps.Keys(newest)) {
		c := newest[slot]
		job := snapshot.Job{Sandbox: c.ID, PID: c.PID, Slot: slot, Created: c.Created, Running: c.Running, Paused: c.Paused}
		if c.Running {
			activity := table().Activity(process.Container{ID: c.ID, PID: c.PID})
			job.Command, pids[c.ID] = activity.Command, activity.PIDs
		}
		gauges[c.ID] = m.gaugesOf(slot, c)
		jobs = append(jobs, job)
	}
	m.gauges = gauges
	m.fillInUses(ctx, jobs, pids, stale)
	return jobs
}

// gaugesOf adds to a sandbox's gauges those whose place has only now shown.
func (m *Meter) gaugesOf(slot rustwide.Slot, c engine.Details) []*gauge {
	gauges := m.gauges[c.ID]
	add := func(place incident.Place, path string, since time.Time) {
		var stat unix.Stat_t
		if path != "" && !slices.ContainsFunc(gauges, func(g *gauge) bool { return g.place == place }) && unix.Stat(filepath.Dir(path), &stat) == nil {
			gauges = append(gauges, &gauge{place: place, path: path, device: stat.Dev, since: since.Add(-tree.ClockLag)})
		}
	}
	sourceDir := filepath.Join(m.workspace, slot.SourceDir())
	// The target of a sandbox that has exited is its own only while its source is there.
	if began := attemptBegan(sourceDir, c); c.Running || began != c.Created {
		add(incident.InTarget, targetOf(m.workspace, slot), began)
	}
	if c.Running && slices.ContainsFunc(c.Mounts, func(m engine.Mount) bool { return m.Destination == rustwide.SandboxSource && m.Writable }) {
		add(incident.InSource, sourceDir, c.Created)
	}
	add(incident.InLayer, c.LayerDir, c.Created)
	add(incident.InLog, c.LogPath, c.Created)
	return gauges
}

// fillInUses first starts the walks that are due.
func (m *Meter) fillInUses(ctx context.Context, jobs []snapshot.Job, pids map[string][]int, stale bool) {
	if len(jobs) == 0 {
		return
	}
	var walks sync.WaitGroup
	m.mu.Lock()
	for _, job := range jobs {
		// The slot's folders may have passed to a sandbox that is not listed yet.
		lostSlot := stale && len(pids[job.Sandbox]) == 0
		unlinked := sync.OnceValue(func() []process.OpenFile { return process.Unlinked(pids[job.Sandbox]) })
		for _, g := range m.gauges[job.Sandbox] {
			if !g.due(m.paces[g.device]) || lostSlot && (g.place == incident.InTarget || g.place == incident.InSource) {
				continue
			}
			g.walking = true
			walks.Go(func() {
				began, space := time.Now(), g.walk(ctx, m.walks, unlinked)
				m.mu.Lock()
				defer m.mu.Unlock()
				g.add(began, space)
			})
		}
	}
	m.mu.Unlock()
	waiting, stop := context.WithTimeout(ctx, walkWait)
	go func() {
		walks.Wait()
		stop()
	}()
	<-waiting.Done()

	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range jobs {
		for _, g := range m.gauges[jobs[i].Sandbox] {
			jobs[i].Uses = append(jobs[i].Uses, snapshot.Use{Place: g.place, Path: g.path, Device: g.device, Growth: plan.GrowthOf(g.samples), At: g.endedAt.Add(-g.took)})
		}
	}
}
