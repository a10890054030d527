package rigtest

import (
	"path/filepath"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Workspace lays out a workspace on d, or in a temporary folder if d is nil. A daemon
// needs a disk: it searches the whole filesystem, and would hold other tests' folders open.
func Workspace(t testing.TB, d *rig.Disk) *rig.Workspace {
	t.Helper()
	var parent string
	if d != nil {
		parent = d.Dir
	} else {
		parent = t.TempDir()
	}
	w, err := rig.NewWorkspace(filepath.Join(parent, "workspace"))
	Check(t, err)
	return w
}

// Plant calls one of a workspace's Plant methods:
//
//	old := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "old", Size: rig.MiB, Age: time.Hour})
func Plant(t testing.TB, plant func(rig.Plant) (rig.Planted, error), p rig.Plant) rig.Planted {
	t.Helper()
	planted, err := plant(p)
	Check(t, err)
	return planted
}

// Upstream starts a git server and a registry.
func Upstream(t testing.TB) *rig.Upstream {
	t.Helper()
	u, err := rig.NewUpstream()
	closeLater(t, u, err)
	return u
}

// Crate publishes p to u's registry.
func Crate(t testing.TB, u *rig.Upstream, p rig.Package) rig.Crate {
	t.Helper()
	c, err := u.AddCrate(p)
	Check(t, err)
	return c
}

// Repo commits p to a repository of u.
func Repo(t testing.TB, u *rig.Upstream, p rig.Package) rig.Crate {
	t.Helper()
	c, err := u.AddRepo(t.Context(), p)
	Check(t, err)
	return c
}

// Worker makes a worker. Check(t, w.Run(ctx, crate).Err()) demands that a job passes.
func Worker(t testing.TB, o rig.WorkerOptions) *rig.Worker {
	t.Helper()
	w, err := rig.NewWorker(t.Context(), o)
	Check(t, err)
	return w
}

// Receiver starts a webhook receiver.
func Receiver(t testing.TB) *rig.Receiver {
	t.Helper()
	r := rig.NewReceiver()
	closeLater(t, r, nil)
	return r
}

// Event waits for an event that match accepts.
func Event(t testing.TB, r *rig.Receiver, what string, match func(rig.Event) bool) rig.Event {
	t.Helper()
	var event rig.Event
	Eventually(t, what, func() (found bool) {
		event, found = r.Find(match)
		return found
	})
	return event
}

// Sidecar sets up the daemon's binary without starting it. What the daemon
// printed is logged if the test fails.
func Sidecar(t testing.TB, o rig.SidecarOptions) *rig.Sidecar {
	t.Helper()
	s, err := rig.NewSidecar(o)
	closeLater(t, s, err)
	t.Cleanup(func() {
		if out := s.Output(); t.Failed() && out != "" {
			t.Logf("the daemon printed:\n%s", out)
		}
	})
	return s
}

// Daemon is Sidecar, started and ready.
func Daemon(t testing.TB, o rig.SidecarOptions) *rig.Sidecar {
	t.Helper()
	s := Sidecar(t, o)
	Check(t, s.Start(t.Context()))
	return s
}

// Bucket starts a real S3 server.
func Bucket(t testing.TB) *rig.Bucket {
	t.Helper()
	b, err := rig.NewBucket(t.Context())
	closeLater(t, b, err)
	return b
}

// Syslog starts a real rsyslog that writes to path.
func Syslog(t testing.TB, path string, traditional bool) *rig.Syslog {
	t.Helper()
	s, err := rig.NewSyslog(t.Context(), path, traditional)
	closeLater(t, s, err)
	return s
}
