package docker

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestJudgeSandbox(t *testing.T) {
	workspace := t.TempDir()
	source := filepath.Join(workspace, "builds/worker-0-tc0/source")
	rigtest.Check(t, os.MkdirAll(source, 0o755))
	now := time.Now().Add(24 * time.Hour)
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	box := func(running bool, created, finished time.Time, source string) engine.Sandbox {
		return engine.Sandbox{
			Details: engine.Details{Listed: engine.Listed{Running: running, Created: created}, Finished: finished, RustwideCommand: true},
			Source:  source,
		}
	}
	agent := func(running bool, started time.Time, workspace string) *engine.Details {
		mounts := []engine.Mount{{Source: workspace, Destination: "/workspace"}}
		return &engine.Details{Listed: engine.Listed{Running: running, Mounts: mounts}, Started: started}
	}
	var never time.Time
	old := box(true, ago(time.Hour), never, source)
	for name, c := range map[string]struct {
		box       engine.Sandbox
		agent     *engine.Details
		minAge    time.Duration
		workspace string
		leaked    bool
	}{
		"a long job":                    {box: old, agent: agent(true, ago(2*time.Hour), workspace)},
		"a long job with no agent":      {box: old},
		"an orphan":                     {box: old, agent: agent(true, ago(time.Minute), workspace), minAge: 2 * time.Hour, leaked: true},
		"an agent that has stopped":     {box: old, agent: agent(false, ago(time.Minute), workspace)},
		"another workspace's agent":     {box: old, agent: agent(true, ago(time.Minute), "/elsewhere")},
		"young, whatever else holds":    {box: box(false, ago(4*time.Second), never, source+"-gone"), agent: agent(true, ago(time.Hour), workspace)},
		"a young orphan":                {box: box(true, ago(4*time.Second), never, source), agent: agent(true, now, workspace), leaked: true},
		"between exit and rm":           {box: box(false, ago(time.Hour), ago(4*time.Second), source)},
		"stopped":                       {box: box(false, ago(time.Hour), ago(6*time.Second), source), leaked: true},
		"stopped within min_age":        {box: box(false, ago(time.Hour), ago(time.Minute), source), minAge: 10 * time.Minute},
		"never started":                 {box: box(false, ago(time.Hour), never, source), minAge: 10 * time.Minute, leaked: true},
		"source gone":                   {box: box(true, ago(time.Hour), never, source+"-gone"), leaked: true},
		"a workspace that we can't see": {box: box(true, ago(time.Hour), never, source+"-gone"), workspace: "-hidden"},
	} {
		s := run{Pruner: &Pruner{now: func() time.Time { return now }}, opts: Options{Workspace: workspace + c.workspace, MinAge: c.minAge}}
		if why, leaked := s.judgeSandbox(c.box, c.agent); leaked != c.leaked {
			t.Errorf("%s: leaked is %t (%s)", name, leaked, why)
		}
	}
}

func TestOnlyLeakedSandboxesGo(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	stranger := h.docker("create", "-v", "data:/data", rig.SandboxImage, "true")
	foreign := h.docker("create", "-v", h.opts.Workspace+"-2/builds/worker-0-tc0/source:/opt/rustwide/workdir", rig.SandboxImage, "true")
	agent := rigtest.Agent(t, h.Engine, rig.AgentOptions{Flags: []string{"-v", h.source("worker-9-tc0") + ":/source"}})
	ended := h.start("worker-0-tc0", rig.SandboxImage)
	replaced := h.start("worker-1-tc0", rig.SandboxImage)
	withVolume := h.docker("create", "-v", "/anonymous", "-v", h.source("worker-2-tc0")+":/opt/rustwide/workdir", rig.SandboxImage, "true")
	for _, worker := range []string{"worker-0-tc0", "worker-1-tc0", "worker-9-tc0"} {
		rigtest.Check(t, os.Remove(h.source(worker)))
	}
	live := h.start("worker-1-tc0", rig.SandboxImage)
	rigtest.Check(t, rig.WriteFile(filepath.Join(h.source("worker-1-tc0"), "Cargo.lock"), 1))
	volumes := h.docker("volume", "ls", "--quiet")

	h.pruneAll(h.later(time.Minute))
	h.wantContainers(false, map[string]string{"ended": ended, "replaced": replaced, "unstarted": withVolume})
	h.wantContainers(true, map[string]string{"stranger's": stranger, "other workspace's": foreign, "agent's": agent.ID(), "live": live})
	if after := h.docker("volume", "ls", "--quiet"); after != volumes {
		t.Errorf("volumes went from %q to %q", volumes, after)
	}
}

func TestStepOfTheClockLeaksNoLiveSandbox(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	h.agent()
	h.start("worker-0-tc0", rig.SandboxImage)
	h.create("worker-1-tc0", rig.SandboxImage, "true")
	s := run{Pruner: h.later(24 * time.Hour), opts: h.opts}
	seen, err := s.observeContainers(t.Context(), h.opts)
	rigtest.Check(t, err)
	slices.SortFunc(seen.sandboxes, func(a, b engine.Sandbox) int { return a.Created.Compare(b.Created) })
	running, created := seen.sandboxes[0], seen.sandboxes[1]

	// Set back, it dates a sandbox before its agent and before its source.
	running.Created, running.Started = running.Created.Add(-time.Hour), running.Started.Add(-time.Hour)
	if why, leaked := s.judgeSandbox(running, seen.agent); leaked {
		t.Errorf("after a step back: %s", why)
	}
	// Set forward, it ages one that is about to start.
	_, before := s.judgeSandbox(created, seen.agent)
	s.clock.offset -= 24 * time.Hour
	if why, leaked := s.judgeSandbox(created, seen.agent); leaked || !before {
		t.Errorf("after a step forward: %s; without one, leaked is %t", why, before)
	}
	s.opts.MinAge, s.clock.found = 10*time.Minute, time.Now().Add(-time.Minute)
	if why, leaked := s.judgeSandbox(created, seen.agent); leaked {
		t.Errorf("a minute after the step: %s", why)
	}
}

func TestWhatComesIntoUseDuringAPassStays(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	first := h.pull(rig.SandboxImage+":1", 0)
	named := h.pull(rig.SandboxImage+":2", 0)
	pinned := h.pull(rig.SandboxImage+":3", 0)
	h.pull(rig.SandboxImage, 0)
	leaked := h.create("worker-0-tc0", rig.SandboxImage, "true")
	slow := h.create("worker-1-tc0", rig.SandboxImage, "sleep", "infinity")

	pass := &prune.Pass{Path: h.disk.Dir, All: true, Record: func(a incident.Action) {
		if a.Kind == incident.Sandbox {
			h.docker("start", slow)
			return
		}
		h.docker("tag", named.ID, "somebody/else")
		h.docker("rm", "--force", h.start("worker-2-tc0", rig.SandboxImage))
		h.start("worker-2-tc0", pinned.ID)
	}}
	rigtest.Check(t, h.later(time.Minute).Prune(t.Context(), pass))
	h.wantContainers(false, map[string]string{"leaked": leaked})
	h.wantContainers(true, map[string]string{"slow": slow})
	if !(outcome{Pass: pass}).kept("a live job") {
		t.Errorf("only the engine's refusal saved the slow sandbox: %+v", pass.Kept)
	}
	h.wantImages(false, map[string]rig.Image{"first": first})
	h.wantImages(true, map[string]rig.Image{"newly named": named, "newly pinned": pinned})
}

// The pin has lost its tag, which leaves it looking like any old image.
func TestWorkersBesideEndlessPrunes(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.opts.AnyImage = true
	old := h.pull(rig.SandboxImage, 0)
	h.agent()
	pin := h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	upstream := rigtest.Upstream(t)
	// Crater never gives one crate to two workers, which would share its download.
	crates := []rig.Crate{rigtest.Crate(t, upstream, rig.Package{Name: "first"}), rigtest.Crate(t, upstream, rig.Package{Name: "second"})}
	var workers []*rig.Worker
	for id, style := range []rig.Sandbox{rig.SandboxDocker, rig.SandboxDockerExec} {
		workers = append(workers, rigtest.Worker(t, rig.WorkerOptions{
			Workspace: h.workspace, Upstream: upstream, ID: id, Mode: rig.ModeCheck, Sandbox: style, Engine: h.Engine, Image: pin.ID,
		}))
	}
	daemon := h.pruner(nil)
	h.watch(daemon)

	ctx, stop := context.WithCancel(t.Context())
	var pruners sync.WaitGroup
	defer pruners.Wait()
	defer stop()
	for _, command := range []bool{false, true} {
		pruners.Go(func() {
			for rig.Sleep(ctx, 20*time.Millisecond) == nil {
				p := daemon
				if command { // remembers nothing
					p = New(engine.NewInventory(daemon.client), h.opts, nil)
				}
				pass := &prune.Pass{Path: h.disk.Dir, All: true, Record: func(a incident.Action) {
					if a.Kind != incident.Image {
						t.Errorf("beside live jobs: %+v", a)
					}
				}}
				if err := p.Prune(ctx, pass); err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}
		})
	}

	// One sandbox outlasts the grace, and then stops a moment before its rm.
	slow := h.create("worker-9-tc0", pin.ID, "sleep", "7")
	var slowDone atomic.Bool
	var busy sync.WaitGroup
	for i, w := range workers {
		busy.Go(func() {
			for jobs := 0; jobs < 2 || !slowDone.Load(); jobs++ {
				if err := w.Run(t.Context(), crates[i]).Err(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for _, step := range [][]string{{"start", "--attach", slow}, {"inspect", slow}, {"rm", "--force", slow}} {
		if _, err := h.Docker(t.Context(), step...); err != nil {
			t.Error(err)
		}
	}
	slowDone.Store(true)
	busy.Wait()
	h.pruneAll(daemon)
	h.wantImages(true, map[string]rig.Image{"pinned": pin})
	h.wantImages(false, map[string]rig.Image{"old": old})
}

func TestAPersonsContainerOnAJobsFoldersStays(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.pull(rig.SandboxImage, 0)
	leaked, source := h.start("worker-0-tc1", rig.SandboxImage), h.source("worker-0-tc1")
	asRustwide, idle := source+":/opt/rustwide/workdir:ro", rig.SandboxImage+" sleep infinity"
	people := map[string]string{}
	for name, args := range map[string]string{
		"own mount point": "run -d -v " + source + ":/src " + idle,
		"shell":           "run -dit -v " + asRustwide + " " + rig.SandboxImage + " sh",
		"stopped shell":   "create -it -v " + asRustwide + " " + rig.SandboxImage + " sh",
		"named":           "run -d --name debug -v " + asRustwide + " " + idle,
		"throwaway":       "run -d --rm -v " + asRustwide + " " + idle,
		"own command":     "run -d -v " + asRustwide + " " + rig.SandboxImage + " tail -f /dev/null",
	} {
		people[name] = h.docker(slices.Insert(strings.Fields(args), 1, "--network", "none")...)
	}
	h.agent()

	h.pruneAll(h.later(time.Hour))
	h.wantContainers(false, map[string]string{"leaked": leaked})
	h.wantContainers(true, people)
}
