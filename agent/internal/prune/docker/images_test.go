package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestPolicies(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.opts.Keep = []string{"postgres:*"}
	ancient, err := h.Pull(t.Context(), rig.ImageOptions{Name: rig.SandboxImage, Created: time.Now().AddDate(-3, 0, 0)})
	rigtest.Check(t, err)
	ancient.ID = h.docker("image", "inspect", "--format", "{{.Id}}", rig.SandboxImage)
	craters := map[string]rig.Image{
		"old sandbox": ancient, "old agent": h.pull(rig.AgentImage, 0), "dangling": rigtest.Import(t, h.Engine, "", 0),
	}
	strangers := map[string]rig.Image{"stranger's": h.pull("redis:7", 0), "shared": h.pull(rig.SandboxImage+":shared", 0)}
	h.docker("tag", rig.SandboxImage+":shared", "mine")
	always := map[string]rig.Image{
		"kept": h.pull("postgres:16", 0), "used": rigtest.Import(t, h.Engine, "", 0),
		"sandbox": h.pull(rig.SandboxImage, 0), "running agent's": h.pull(rig.AgentImage, 0),
	}
	h.docker("create", always["used"].ID, "true")
	rigtest.Agent(t, h.Engine, rig.AgentOptions{Image: rig.AgentImage})
	always["next agent's"] = h.pull(rig.AgentImage, 0)

	h.opts.MinAge = time.Hour
	p := h.pruner(nil)
	if o := h.pruneAll(p); len(o.actions) != 1 || o.actions[0].Why != "superseded agent image" || !o.kept("min_age") {
		t.Error("want all that has just arrived kept, but for the image that the running agent has replaced")
	}
	h.run(h.later(2*time.Hour), &prune.Pass{All: true})
	h.wantImages(false, craters)
	h.wantImages(true, strangers)

	h.opts.MinAge, h.opts.AnyImage = 0, true
	p.SetOptions(h.opts)
	h.pruneAll(p)
	h.wantImages(false, strangers)
	h.wantImages(true, always)
}

func TestLeastRecentlyUsedGoesFirstAndTheMarkEndsThePass(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	p := h.pruner(nil)
	h.watch(p)
	used := h.pull(rig.SandboxImage+":1", 16*rig.MiB)
	idle := h.pull(rig.SandboxImage+":2", 16*rig.MiB)
	h.pull(rig.SandboxImage, 0)
	id := h.docker("create", used.Name, "true")
	rigtest.Eventually(t, "the use to be seen", func() bool { return !p.memo.snapshot().Images[used.ID].Used.IsZero() })
	h.docker("rm", id)

	h.run(p, &prune.Pass{Levels: plan.Levels{Low: rigtest.Usage(t, h.disk).Share() - 0.02}})
	h.wantImages(false, map[string]rig.Image{"idle": idle})
	h.wantImages(true, map[string]rig.Image{"used": used})
}

func TestThePinOutlivesItsTagAndRestartsButNotItsAgent(t *testing.T) {
	h := newHost(t, rig.EngineOptions{LiveRestore: true})
	old := h.pull(rig.SandboxImage, 0)
	agent := h.agent()
	pin := h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	p := h.pruner(nil)
	h.watch(p)
	if o := h.pruneAll(p); len(o.actions) > 0 || !o.kept("not known yet") {
		t.Fatal("want every candidate kept while the pin is unknown")
	}

	rigtest.Check(t, h.Restart(t.Context()))
	id := h.create("worker-0-tc0", pin.ID, "true")
	rigtest.Eventually(t, "the pin to be seen", func() bool { return !p.memo.snapshot().Images[pin.ID].Sandboxed.IsZero() })
	h.docker("rm", id)
	remembered := p.Remembered()
	if bytes.Contains(remembered, []byte(agent.Token)) {
		t.Error("the agent's token is remembered")
	}
	h.pruneAll(h.pruner(remembered))
	h.wantImages(false, map[string]rig.Image{"old": old})
	h.wantImages(true, map[string]rig.Image{"pinned": pin})

	rigtest.Check(t, agent.Replace(t.Context(), rig.AgentImage))
	next := h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	p = h.pruner(remembered)
	if o := h.pruneAll(p); len(o.actions) > 0 {
		t.Fatal("the old agent's pin passed for the new one's")
	}
	p.SawInLog(next.Pinned)
	h.pruneAll(p)
	h.wantImages(false, map[string]rig.Image{"formerly pinned": pin})
	h.wantImages(true, map[string]rig.Image{"logged": next})
}

func TestAnImageGoesBeforeTheOneItIsBuiltOn(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	base := h.pull(rig.SandboxImage+":base", 0)
	h.pull(rig.SandboxImage, 0)
	id := h.docker("create", base.Name, "true")
	child := rig.Image{ID: h.docker("commit", id, "mine")}
	h.docker("rm", id)

	if o := h.pruneAll(h.pruner(nil)); len(o.actions) > 0 || !h.HasImage(t.Context(), base.Name) {
		t.Error("the base of a stranger's image was touched")
	}
	h.opts.AnyImage = true
	h.pruneAll(h.pruner(nil))
	h.wantImages(false, map[string]rig.Image{"base": base, "child": child})
}

func TestBuildCacheGoesOnlyUnderTheWiderPolicy(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.build(4 * rig.MiB)

	if o := h.pruneAll(h.pruner(nil)); o.count(incident.BuildCache) > 0 {
		t.Error("the cache went under the policy crater")
	}
	h.opts.AnyImage, h.opts.MinAge = true, time.Hour
	if o := h.pruneAll(h.pruner(nil)); o.count(incident.BuildCache) > 0 {
		t.Error("the cache went within min_age")
	}
	h.opts.MinAge = 0
	before := rigtest.Usage(t, h.disk).Free
	if o := h.pruneAll(h.pruner(nil)); o.count(incident.BuildCache) != 1 || rigtest.Usage(t, h.disk).Free < before+3*rig.MiB {
		t.Error("the cache stayed under the policy unused")
	}
}

// build has BuildKit make an image. It calls the API, since a newer docker
// client cannot without a plugin.
func (h *host) build(size int) {
	h.t.Helper()
	var body bytes.Buffer
	archive := tar.NewWriter(&body)
	rigtest.Check(h.t, archive.AddFS(fstest.MapFS{
		"Dockerfile": {Data: []byte("FROM scratch\nCOPY payload /\n")},
		"payload":    {Data: bytes.Repeat([]byte("x"), size)},
	}))
	rigtest.Check(h.t, archive.Close())
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", strings.TrimPrefix(h.Host, "unix://"))
		},
	}}
	reply, err := client.Post("http://docker/build?version=2", "application/x-tar", &body)
	rigtest.Check(h.t, err)
	defer reply.Body.Close()
	if progress, err := io.ReadAll(reply.Body); err != nil || !bytes.Contains(progress, []byte("moby.image.id")) {
		h.t.Fatalf("build: %v: %s", err, progress)
	}
}
