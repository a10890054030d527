package probes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	leases "github.com/containerd/containerd/api/services/leases/v1"
	namespaces "github.com/containerd/containerd/api/services/namespaces/v1"
	"google.golang.org/grpc/metadata"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestContainerdStates(t *testing.T) {
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{ContainerdDir: disk.Dir})
	s := openService(t, NewContainerd, e.Containerd)
	conn, pid, err := (&containerdProbe{socket: e.Containerd}).connect(t.Context())
	rigtest.Check(t, err)
	defer conn.Close()

	if got := wantState(t, "up", s.Answer, StateOK).Value; got.Root != e.ContainerdRoot || got.Version == "" {
		t.Errorf("got %+v, want the root %s", got, e.ContainerdRoot)
	}
	if root, err := containerdRoot(t.Context(), conn, 0); root != e.ContainerdRoot {
		t.Errorf("its plugins give the root %q (%v)", root, err)
	}
	if root, err := configuredRoot(fmt.Sprintf("/proc/%d", pid)); root != e.ContainerdRoot {
		t.Errorf("its process gives the root %q (%v)", root, err)
	}

	_, err = leases.NewLeasesClient(conn).Create(inProbeNamespace(t.Context()), &leases.CreateRequest{ID: probeLease})
	rigtest.Check(t, err)
	wantState(t, "after a crash", s.Write, StateOK)
	wantState(t, "up", s.Write, StateOK)

	// The database fails only once its free pages are spent.
	rigtest.Check(t, disk.Fill())
	others := metadata.AppendToOutgoingContext(t.Context(), "containerd-namespace", "others")
	rigtest.Eventually(t, "the write to fail", func() bool {
		for range 50 {
			_, _ = leases.NewLeasesClient(conn).Create(others, &leases.CreateRequest{Labels: map[string]string{"pad": strings.Repeat("x", 500)}})
		}
		return !s.Write.Sample(t.Context()).OK()
	})
	if r := s.Write.Last(); r.State != StateFull || !strings.Contains(r.Error, "meta.db: no space left on device") {
		t.Errorf("full: got %s (%s)", r.State, r.Error)
	}
	wantState(t, "full", openService(t, NewContainerd, e.Containerd).Answer, StateOK)
	rigtest.Check(t, disk.Unfill())
	wantState(t, "freed", s.Write, StateOK)
	left, err := namespaces.NewNamespacesClient(conn).List(t.Context(), &namespaces.ListNamespacesRequest{})
	rigtest.Check(t, err)
	if strings.Contains(left.String(), probeNamespace) {
		t.Errorf("writing left its namespace behind: %s", left)
	}

	rigtest.Check(t, e.FreezeContainerd())
	awaitState(t, s.Answer, StateHung)
	rigtest.Check(t, e.ThawContainerd())
	awaitState(t, s.Answer, StateOK)
	e.StopContainerd()
	if r := s.Answer.Sample(t.Context()); r.State != StateMissing && r.State != StateDown {
		t.Errorf("stopped: got %s", r.State)
	}
	rigtest.Check(t, e.StartContainerd(t.Context()))
	wantState(t, "restarted", s.Answer, StateOK)
}

func TestConfiguredRoot(t *testing.T) {
	for _, c := range []struct{ args, file, config, want string }{
		{want: "/var/lib/containerd"},
		{file: "etc/containerd/config.toml", config: "root = '/a'\n[plugins.x]\nroot = '/b'", want: "/a"},
		{file: "etc/containerd/config.toml", config: "root = '/a'", args: "--root=/flag", want: "/flag"},
		{file: "my.toml", config: "root = '/mine'", args: "-c /my.toml", want: "/mine"},
		{file: "etc/containerd/config.toml", config: "root = "},
	} {
		process := t.TempDir()
		writeTree(t, process, map[string]string{"cmdline": strings.ReplaceAll("containerd "+c.args, " ", "\x00")})
		if c.file != "" {
			writeTree(t, process, map[string]string{"root/" + c.file: c.config})
		}
		if got, err := configuredRoot(process); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func writeTree(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		rigtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rigtest.Check(t, os.WriteFile(path, []byte(text), 0o644))
	}
}
