package docker

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

var sandboxPatterns = []string{"ghcr.io/rust-lang/crates-build-env/*", "rustops/crates-build-env*"}

// host is a real engine on a small disk, with a workspace on another.
type host struct {
	*rig.Engine
	t         *testing.T
	disk      *rig.Disk
	workspace *rig.Workspace
	opts      Options
}

func newHost(t *testing.T, o rig.EngineOptions) *host {
	t.Helper()
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB})
	workspace := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{}))
	o.Dir = disk.Dir
	h := &host{t: t, disk: disk, workspace: workspace, opts: Options{
		Workspace: workspace.Path(), Agent: "crater-agent", SandboxImages: sandboxPatterns,
		TrimLogs: true, LogLimit: 2 * rig.MiB, TailDir: t.TempDir(),
	}}
	rigtest.Check(t, os.MkdirAll(workspace.Path("builds"), 0o755))
	h.Engine = rigtest.Engine(t, o)
	return h
}

func (h *host) pruner(remembered []byte) *Pruner {
	h.t.Helper()
	return newPruner(h.t, h.Host, h.opts, remembered)
}

func newPruner(t *testing.T, host string, opts Options, remembered []byte) *Pruner {
	t.Helper()
	client, err := engine.New(host)
	rigtest.Check(t, err)
	t.Cleanup(func() { client.Close() })
	return New(engine.NewInventory(client), opts, remembered)
}

// later returns a pruner for which d has passed.
func (h *host) later(d time.Duration) *Pruner {
	p := h.pruner(nil)
	p.now = func() time.Time { return time.Now().Add(d) }
	return p
}

func (h *host) watch(p *Pruner) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.inventory.Follow(ctx, p.Listen)
	}()
	h.t.Cleanup(func() { cancel(); <-done })
	rigtest.Eventually(h.t, "the watch to connect", func() bool { return p.memo.snapshot().Engine != "" })
}

func (h *host) docker(args ...string) string {
	h.t.Helper()
	return rigtest.Docker(h.t, h.Engine, args...)
}

func (h *host) pull(name string, size int64) rig.Image {
	h.t.Helper()
	return rigtest.Pull(h.t, h.Engine, name, size)
}

func (h *host) agent() *rig.Agent {
	h.t.Helper()
	return rigtest.Agent(h.t, h.Engine, rig.AgentOptions{Workspace: h.opts.Workspace})
}

func (h *host) source(worker string) string {
	return filepath.Join(h.opts.Workspace, "builds", worker, "source")
}

// create makes a sandbox as rustwide does, and does not start it.
func (h *host) create(worker, image string, command ...string) string {
	h.t.Helper()
	rigtest.Check(h.t, os.MkdirAll(h.source(worker), 0o755))
	return h.docker(append([]string{"create", "-v", h.source(worker) + ":/opt/rustwide/workdir:ro", "--network", "none", image}, command...)...)
}

// start runs a sandbox that idles.
func (h *host) start(worker, image string) string {
	h.t.Helper()
	return h.docker("start", h.create(worker, image, "sleep", "infinity"))
}

func (h *host) chatter(a *rig.Agent, size int64) {
	h.t.Helper()
	rigtest.Check(h.t, a.Chatter(size))
	rigtest.Check(h.t, a.Log("the last line"))
	rigtest.Eventually(h.t, "the log to be written", func() bool {
		log, _ := os.ReadFile(a.LogPath())
		return strings.Contains(string(log[max(len(log)-200, 0):]), "the last line")
	})
}

// outcome is a finished pass.
type outcome struct {
	*prune.Pass
	actions []incident.Action
}

func (o outcome) count(kind incident.Kind) (n int) {
	for _, a := range o.actions {
		if a.Kind == kind && a.Error == "" {
			n++
		}
	}
	return n
}

func (o outcome) kept(why string) bool {
	return slices.ContainsFunc(o.Kept, func(k incident.Kept) bool { return strings.Contains(k.Why, why) })
}

func runPass(t *testing.T, p *Pruner, pass *prune.Pass) (outcome, error) {
	o := outcome{Pass: pass}
	pass.Record = func(a incident.Action) { o.actions = append(o.actions, a) }
	err := p.Prune(t.Context(), pass)
	return o, err
}

func (h *host) run(p *Pruner, pass *prune.Pass) outcome {
	h.t.Helper()
	if pass.Path == "" {
		pass.Path = h.disk.Dir
	}
	o, err := runPass(h.t, p, pass)
	h.t.Logf("did %+v\nkept %+v", o.actions, o.Kept)
	rigtest.Check(h.t, err)
	return o
}

func (h *host) pruneAll(p *Pruner) outcome {
	h.t.Helper()
	return h.run(p, &prune.Pass{All: true})
}

// fill sets a reserve aside, fills the disk to the last block, and checks that
// no container can be made. It returns the pass that a daemon would run.
func (h *host) fill(reserveSize uint64) *prune.Pass {
	h.t.Helper()
	reserve := prune.ReserveIn(h.DockerRoot)
	rigtest.Check(h.t, reserve.Make(reserveSize))
	rigtest.Check(h.t, h.disk.Fill())
	if _, err := h.Docker(h.t.Context(), "create", "--network", "none", rig.SandboxImage, "true"); err == nil || !strings.Contains(err.Error(), "no space left") {
		h.t.Fatalf("create on a full disk: %v", err)
	}
	rigtest.Check(h.t, h.disk.Fill())
	return &prune.Pass{Levels: plan.Levels{Low: 0.7}, Reserves: []prune.Reserve{reserve}}
}

// wantRescued checks that more than a reserve came free, and that a job runs.
func (h *host) wantRescued(atLeast int64) {
	h.t.Helper()
	if free := rigtest.Usage(h.t, h.disk).Free; free < atLeast {
		h.t.Errorf("%d bytes are free, want at least %d", free, atLeast)
	}
	h.docker("run", "--rm", "--network", "none", rig.SandboxImage, "true")
}

func (h *host) wantImages(present bool, images map[string]rig.Image) {
	h.t.Helper()
	for name, img := range images {
		if h.HasImage(h.t.Context(), img.ID) != present {
			h.t.Errorf("the %s image: present is %t", name, !present)
		}
	}
}

func (h *host) wantContainers(present bool, ids map[string]string) {
	h.t.Helper()
	for name, id := range ids {
		if h.HasContainer(h.t.Context(), id) != present {
			h.t.Errorf("the %s container: present is %t", name, !present)
		}
	}
}
