package engine

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// docker29 serves replies recorded from Docker 29.7.2 with the containerd store,
// cut down to fewer fields and given a crater host's paths.
func docker29(t *testing.T) *Client {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.51") })
	for route, file := range map[string]string{
		"info": "info", "containers/json": "containers", "containers/crater-agent/json": "containers-b5fc",
		"images/json": "images", "images/old/json": "images-cbf7",
	} {
		mux.HandleFunc("/v1.51/"+route, func(w http.ResponseWriter, r *http.Request) {
			http.ServeFile(w, r, "testdata/docker29/"+file+".json")
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c, err := New("tcp://" + server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestDocker29(t *testing.T) {
	c := docker29(t)
	info, err := c.Info(t.Context())
	if err != nil || !info.ContainerdStore || info.Version != "29.7.2" || info.Containerd != "/run/containerd/containerd.sock" {
		t.Errorf("info: %+v, %v", info, err)
	}
	images, err := c.ListImages(t.Context())
	if err != nil || len(images) != 3 || len(images[0].Names) != 2 || len(images[2].Names) != 0 {
		t.Errorf("images: %+v, %v", images, err)
	}
	if old, err := c.InspectImage(t.Context(), "old"); err != nil || old.Tagged.IsZero() {
		t.Errorf("an image that lost its tag: %+v, %v", old, err)
	}
	if _, err := c.InspectImage(t.Context(), "absent"); !IsNotFound(err) {
		t.Errorf("an absent image: %v", err)
	}
}

func TestTheAgentsTokenStaysInside(t *testing.T) {
	const token = "the-secret-token"
	for _, file := range []string{"containers", "containers-b5fc"} {
		if reply, _ := os.ReadFile("testdata/docker29/" + file + ".json"); !strings.Contains(string(reply), token) {
			t.Fatalf("%s holds no token to leak", file)
		}
	}
	c := docker29(t)
	listed, err := c.listContainers(t.Context())
	if err != nil || len(listed) != 2 || listed[1].Name != "crater-agent" {
		t.Fatalf("containers: %+v, %v", listed, err)
	}
	agent, err := c.InspectContainer(t.Context(), "crater-agent")
	if err != nil || !agent.Running || agent.Started.IsZero() || !agent.Finished.IsZero() || agent.LogPath == "" {
		t.Fatalf("agent: %+v, %v", agent, err)
	}
	if text := fmt.Sprintf("%#v %#v", listed, agent); strings.Contains(text, token) {
		t.Errorf("the token is in %s", text)
	}
}

func TestImageNamesDropPlaceholders(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	got := imageNames([]string{"<none>:<none>", "a:1", "a@" + digest}, []string{"<none>@<none>", digest, "moby-dangling@" + digest, "a@" + digest})
	if diff := cmp.Diff([]string{"a:1", "a@" + digest}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSandboxesAreKnownByTheirMounts(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(dir, link); err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]Sandbox{
		dir + "/builds/worker-1-tc0/source":   {Slot: "worker-1-tc0", Source: dir + "/builds/worker-1-tc0/source"},
		link + "/builds/worker-1-tc0/source":  {Slot: "worker-1-tc0", Source: link + "/builds/worker-1-tc0/source"},
		dir + "/builds/worker-1-tc0/target":   {},
		dir:                                   {},
		dir + "/builds/source":                {},
		dir + "/builds/worker-1-tc0":          {},
		dir + "/builds/a/../../x/source":      {},
		dir + "-2/builds/worker-1-tc0/source": {},
	} {
		c := Details{Listed: Listed{Name: "bold_wright", Mounts: []Mount{{Source: source, Destination: "/opt/rustwide/workdir"}}}}
		if got, ok := WorkspaceAt(link).Sandbox(c); got.Slot != want.Slot || got.Source != want.Source || ok != (want.Slot != "") {
			t.Errorf("%s: got %+v, %t", source, got, ok)
		}
		if _, ok := WorkspaceAt("").Sandbox(c); ok {
			t.Errorf("%s is a sandbox of no workspace", source)
		}
	}
}
