package docker

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// behindProxy returns a pruner, a minute from now, whose requests fail unless let returns true.
func (h *host) behindProxy(let func(*http.Request) bool) *Pruner {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", strings.TrimPrefix(h.Host, "unix://"))
		}},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if let(r) {
			proxy.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	h.t.Cleanup(server.Close)
	p := newPruner(h.t, "tcp://"+server.Listener.Addr().String(), h.opts, nil)
	p.now = func() time.Time { return time.Now().Add(time.Minute) }
	return p
}

func TestASlowEngineOnlyDelaysAPass(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	old := h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	leaked := h.create("worker-0-tc0", rig.SandboxImage, "true")
	// The sandbox is always slow to inspect, and each other route once.
	routes := map[string]*atomic.Bool{"/info": {}, "/containers/json": {}, old.ID + "/json": {}}
	h.pruneAll(h.behindProxy(func(r *http.Request) bool {
		slow := strings.HasSuffix(r.URL.Path, leaked+"/json")
		for route, seen := range routes {
			slow = slow || strings.HasSuffix(r.URL.Path, route) && !seen.Swap(true)
		}
		return !slow || rig.Sleep(r.Context(), 5500*time.Millisecond) == nil
	}))
	h.wantContainers(false, map[string]string{"leaked": leaked})
	h.wantImages(false, map[string]rig.Image{"old": old})
}

func TestAPassThatMissedSomethingSaysSo(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	old := h.pull(rig.SandboxImage, 0)
	h.pull(rig.SandboxImage, 0)
	leaked := h.create("worker-0-tc0", rig.SandboxImage, "true")
	h.opts.AnyImage = true
	for _, route := range []string{leaked + "/json", "/system/df"} {
		p := h.behindProxy(func(r *http.Request) bool { return !strings.HasSuffix(r.URL.Path, route) })
		if _, err := runPass(t, p, &prune.Pass{Path: h.disk.Dir, All: true}); err == nil {
			t.Errorf("no error though %s fails", route)
		}
		h.wantImages(false, map[string]rig.Image{"old": old})
	}
}

type prunerFunc func()

func (f prunerFunc) Prune(context.Context, *prune.Pass) error {
	f()
	return nil
}

func TestAHungEngineHoldsUpNeitherTheLogNorTheWorkspaceNorAStop(t *testing.T) {
	h := newHost(t, rig.EngineOptions{})
	h.chatter(h.agent(), 4*rig.MiB)
	h.opts.Workspace = h.disk.Dir
	p := h.pruner(nil)
	h.run(p, &prune.Pass{All: true, DryRun: true})
	rigtest.Check(t, h.Freeze())
	defer func() { rigtest.Check(t, h.Thaw()) }()

	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	turns, began, pass := 0, time.Now(), &prune.Pass{Path: h.disk.Dir, All: true}
	p.opts.WorkspacePruner = prunerFunc(func() {
		if turns++; turns == 2 {
			stop()
		}
	})
	o := pass.Run(ctx, p)
	if took := time.Since(began); o.Err == nil || took > 20*time.Second || len(pass.Totals) != 1 || pass.Totals[0].Kind != incident.ContainerLog {
		t.Errorf("after %s the workspace had %d turns, with %+v and error %v", took, turns, pass.Totals, o.Err)
	}
}
