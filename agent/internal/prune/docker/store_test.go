package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// Docker 29's recorded replies, in front of a real containerd on a disk of its
// own. The recording has the agent, a sandbox, their images, and the previous
// sandbox image, which lost every name.
func TestContainerdStoreOnItsOwnDisk(t *testing.T) {
	t.Parallel()
	dockerDisk, containerdDisk := rigtest.Disk(t, rig.DiskOptions{}), rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{ContainerdDir: containerdDisk.Dir})
	workspace := dockerDisk.Path("absent")
	paths := strings.NewReplacer(
		"/var/lib/docker", dockerDisk.Dir, "/run/containerd/containerd.sock", e.Containerd, "/var/lib/crater-agent-workspace", workspace,
	)

	var mu sync.Mutex
	var deleted []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.51")
		route := strings.TrimPrefix(r.URL.Path, "/v1.51/")
		if r.Method == http.MethodDelete {
			mu.Lock()
			defer mu.Unlock()
			deleted = append(deleted, path.Base(route)+"?"+r.URL.RawQuery)
			fmt.Fprint(w, "[]")
			return
		}
		reply, err := os.ReadFile("../../../../internal/engine/testdata/docker29/" + recordingOf(route))
		if err != nil && route != "/_ping" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, paths.Replace(string(reply)))
	}))
	defer server.Close()
	open := func() *Pruner {
		p := newPruner(t, "tcp://"+server.Listener.Addr().String(), Options{
			Workspace: workspace, Agent: "crater-agent", SandboxImages: sandboxPatterns,
		}, nil)
		p.now = func() time.Time { return time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC) } // after the recording
		return p
	}

	p := open()
	if o, err := runPass(t, p, &prune.Pass{Path: dockerDisk.Dir, All: true}); err != nil || len(o.actions) > 0 {
		t.Errorf("on Docker's disk, which holds no image: %+v, %v", o.actions, err)
	}
	o, err := runPass(t, p, &prune.Pass{Path: containerdDisk.Dir, All: true})
	if err != nil || o.count(incident.Image) != 1 {
		t.Errorf("on containerd's disk: %+v, %v", o.actions, err)
	}
	// This engine agrees to the removal and frees nothing.
	if bytes, _ := o.Sum(); bytes > 0 {
		t.Errorf("%d bytes were counted as freed", bytes)
	}
	if usage := p.Explain(t.Context(), containerdDisk.Dir); len(usage) != 1 || usage[0].What != "images" || usage[0].Path != e.ContainerdRoot {
		t.Errorf("containerd's disk is said to hold %+v", usage)
	}
	e.StopContainerd()
	if o, err := runPass(t, open(), &prune.Pass{Path: containerdDisk.Dir, All: true}); err == nil || len(o.actions) > 0 {
		t.Errorf("with containerd's root unknown: %+v, %v", o.actions, err)
	}
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"sha256:cbf7165bfe8009b7e2468745b956c7a48d35c198336ec624ca05c80697aa8660?noprune=1"}; !slices.Equal(deleted, want) {
		t.Errorf("asked to delete %q, want %q", deleted, want)
	}
}

// recordingOf names the file of a route: containers-b5fc for containers/b5fc…/json.
func recordingOf(route string) string {
	kind, id, found := strings.Cut(strings.TrimSuffix(route, "/json"), "/")
	if found {
		kind += fmt.Sprintf("-%.4s", strings.TrimPrefix(id, "sha256:"))
	}
	return kind + ".json"
}
