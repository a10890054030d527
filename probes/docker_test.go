package probes

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func openService(t *testing.T, open func(string) (*Service, error), address string) *Service {
	t.Helper()
	s, err := open(address)
	rigtest.Check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func wantState[T Engine | struct{}](t *testing.T, when string, p *Probe[T], want State) Reading[T] {
	t.Helper()
	r := p.Sample(t.Context())
	if r.State != want {
		t.Errorf("%s: got %s (%s), want %s", when, r.State, r.Error, want)
	}
	return r
}

// awaitState waits: a signal takes a moment, and a sample that hung may still be under way.
func awaitState(t *testing.T, p *Probe[Engine], want State) {
	t.Helper()
	rigtest.Eventually(t, "the state "+string(want), func() bool { return p.Sample(t.Context()).State == want })
}

func TestDockerStates(t *testing.T) {
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	s := openService(t, NewDocker, e.Host)
	empty := func() bool {
		folders, _ := os.ReadDir(filepath.Join(e.DockerRoot, "containers"))
		return rigtest.Docker(t, e, "ps", "--all", "--quiet") == "" && len(folders) == 0
	}

	if got := wantState(t, "up", s.Answer, StateOK).Value; got.Root != e.DockerRoot || got.Version == "" || got.Driver == "" {
		t.Errorf("got %+v, want the root %s", got, e.DockerRoot)
	}
	wantState(t, "up", s.Write, StateOK)

	rigtest.Check(t, disk.Fill())
	wantState(t, "full", s.Answer, StateOK)
	wantState(t, "full", s.Write, StateFull)
	rigtest.Check(t, disk.Unfill())
	wantState(t, "freed", s.Write, StateOK)
	if !empty() {
		t.Error("writing left a container behind")
	}

	rigtest.Check(t, e.Freeze())
	awaitState(t, s.Answer, StateHung)
	rigtest.Check(t, e.Thaw())
	awaitState(t, s.Answer, StateOK)

	e.Kill()
	wantState(t, "killed", s.Answer, StateDown)
	wantState(t, "killed", s.Write, StateDown)
	rigtest.Check(t, e.Start(t.Context()))
	wantState(t, "restarted", s.Answer, StateOK)
	e.Stop()
	wantState(t, "stopped", s.Answer, StateMissing)
}

func TestDockerWriteClearsOnlyItsOwnLeftover(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	s := openService(t, NewDocker, e.Host)
	image := rigtest.Import(t, e, "any", 0)
	const name = "crater-sidecar-probe"

	var wg sync.WaitGroup
	for range 3 {
		other := openService(t, NewDocker, e.Host)
		wg.Go(func() { wantState(t, "beside other processes", other.Write, StateOK) })
	}
	wg.Wait()

	leave := func() { rigtest.Docker(t, e, "create", "--name", name, "--label", "crater-sidecar.probe", image.ID) }
	leave()
	if wantState(t, "after a crash", s.Write, StateOK); e.HasContainer(t.Context(), name) {
		t.Fatal("the leftover stayed")
	}

	rigtest.Docker(t, e, "create", "--name", name, image.ID)
	wantState(t, "with the name taken", s.Write, StateDown)
	rigtest.Docker(t, e, "rm", name)

	// This stands for the request of a failed write that the engine carries out late.
	leave()
	if wantState(t, "after a failed write", s.Answer, StateOK); e.HasContainer(t.Context(), name) {
		t.Error("what a failed write left stayed")
	}
}

func TestSocketsThatRefuse(t *testing.T) {
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	rigtest.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "sock")
	check := func(want State) {
		t.Helper()
		for name, s := range map[string]*Service{
			"docker": openService(t, NewDocker, "unix://"+socket), "containerd": openService(t, NewContainerd, socket),
		} {
			if r := wantState(t, name, s.Answer, want); !strings.Contains(r.Error, socket) {
				t.Errorf("%s: %q does not name the socket", name, r.Error)
			}
			wantState(t, name, s.Write, want)
		}
	}
	check(StateMissing)

	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	rigtest.Check(t, err)
	listener.SetUnlinkOnClose(false)
	listener.Close()
	check(StateDown)

	rigtest.Check(t, os.Chmod(socket, 0))
	if os.Geteuid() == 0 {
		// Parallel tests wait until this one has ended.
		const nobody = 65534
		rigtest.Check(t, syscall.Seteuid(nobody))
		defer func() { rigtest.Check(t, syscall.Seteuid(0)) }()
	}
	check(StateDenied)
}
