package engine_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func newInventory(t *testing.T, host string) *engine.Inventory {
	t.Helper()
	client, err := engine.New(host)
	rigtest.Check(t, err)
	t.Cleanup(func() { client.Close() })
	return engine.NewInventory(client)
}

// follow returns once the stream is connected.
func follow(t *testing.T, v *engine.Inventory, listeners ...engine.Listener) {
	t.Helper()
	var connected atomic.Bool
	var following sync.WaitGroup
	following.Go(func() {
		v.Follow(t.Context(), append(listeners, func(context.Context, engine.Event, engine.Details) { connected.Store(true) })...)
	})
	t.Cleanup(following.Wait)
	rigtest.Eventually(t, "the stream", connected.Load)
}

func find(t *testing.T, v *engine.Inventory, id string) engine.Details {
	t.Helper()
	all, err := v.List(t.Context())
	rigtest.Check(t, err)
	if i := slices.IndexFunc(all, func(c engine.Details) bool { return c.ID == id }); i >= 0 {
		return all[i]
	}
	return engine.Details{}
}

func TestInventorySeesAPauseOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB})
	e := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	id := rigtest.Docker(t, e, "run", "--detach", "--network", "none", rigtest.Import(t, e, "sandbox", 0).ID, "sleep", "3600")
	following, told := newInventory(t, e.Host), newInventory(t, e.Host)
	follow(t, following)
	rigtest.Eventually(t, "the container", func() bool { return find(t, following, id).Inspected && find(t, told, id).Inspected })

	rigtest.Check(t, disk.Fill())
	rigtest.Docker(t, e, "pause", id)
	t.Log("Docker lists it as", rigtest.Docker(t, e, "ps", "--format", "{{.State}}"))
	told.Invalidate(id)
	rigtest.Eventually(t, "the pause", func() bool { return find(t, told, id).Paused && find(t, following, id).Paused })
	rigtest.Docker(t, e, "unpause", id)
	rigtest.Eventually(t, "its end", func() bool { return !find(t, told, id).Paused && !find(t, following, id).Paused })
}

// fakeEngine lists the running containers a and b, and has inspect give the state of each.
func fakeEngine(t *testing.T, inspect func(id string) (state string)) *engine.Inventory {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.51")
		switch id := path.Base(path.Dir(r.URL.Path)); id {
		case "containers":
			fmt.Fprint(w, `[{"Id":"a","State":"running"},{"Id":"b","State":"running"}]`)
		case "a", "b":
			fmt.Fprintf(w, `{"Id":%q,"Config":{},"HostConfig":{},%s}`, id, inspect(id))
		}
	}))
	t.Cleanup(server.Close)
	return newInventory(t, "tcp://"+server.Listener.Addr().String())
}

const isRunning, isPaused = `"State":{"Running":true}`, `"State":{"Running":true,"Paused":true}`

func TestAnInspectionThatHangsDoesNotStallTheList(t *testing.T) {
	t.Parallel()
	hanging, wake := context.WithCancel(t.Context())
	defer wake()
	var asked atomic.Int32
	v := fakeEngine(t, func(id string) string {
		if asked.Add(1); id == "a" {
			<-hanging.Done()
		}
		return isRunning
	})
	began := time.Now()
	for range 2 {
		if a, b := find(t, v, "a"), find(t, v, "b"); a.Inspected || !a.Running || !b.Inspected {
			t.Errorf("got %+v and %+v", a, b)
		}
	}
	if took := time.Since(began); took > 3500*time.Millisecond || asked.Load() != 2 {
		t.Errorf("four lists took %s and %d inspections", took, asked.Load())
	}
	wake()
	rigtest.Eventually(t, "the late answer", func() bool { return find(t, v, "a").Inspected })
}

func TestALateInspectionDoesNotHideAChange(t *testing.T) {
	t.Parallel()
	hanging, wake := context.WithCancel(t.Context())
	defer wake()
	var asked atomic.Int32
	v := fakeEngine(t, func(id string) string {
		if id == "a" && asked.Add(1) == 2 {
			<-hanging.Done()
		} else if asked.Load() > 2 {
			return isPaused
		}
		return isRunning
	})
	find(t, v, "a")
	var late sync.WaitGroup
	late.Go(func() { _, _ = v.Inspect(t.Context(), "a") })
	rigtest.Eventually(t, "the inspection", func() bool { return asked.Load() == 2 })
	v.Invalidate("a")
	wake()
	late.Wait()
	if a := find(t, v, "a"); !a.Paused {
		t.Errorf("got %+v", a)
	}
}

// The containerd store shows a layer only while its container runs.
func TestInventoryKeepsALayerThatTheEngineNoLongerShows(t *testing.T) {
	var exited atomic.Bool
	v := fakeEngine(t, func(string) string {
		if exited.Load() {
			return `"State":{}`
		}
		return isRunning + `,"GraphDriver":{"Data":{"UpperDir":"/layer"}}`
	})
	find(t, v, "a")
	exited.Store(true)
	v.Invalidate("a")
	if a := find(t, v, "a"); a.Running || a.LayerDir != "/layer" {
		t.Errorf("got %+v", a)
	}
}

func TestASlowListenerKeepsNoEventFromAnother(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	v := newInventory(t, e.Host)
	var died atomic.Pointer[engine.Details]
	follow(t, v, func(ctx context.Context, _ engine.Event, _ engine.Details) { <-ctx.Done() }, func(_ context.Context, e engine.Event, c engine.Details) {
		if e.Kind == engine.ContainerDied {
			died.Store(&c)
		}
	})
	id := rigtest.Docker(t, e, "run", "--detach", "--network", "none", rigtest.Import(t, e, "sandbox", 0).ID, "sh", "-c", "echo >/tmp/left; sleep 1")
	rigtest.Eventually(t, "its death", func() bool { return died.Load() != nil })
	if c := died.Load(); c.ID != id || c.Running || !rig.Exists(filepath.Join(c.LayerDir, "tmp/left")) {
		t.Errorf("got %+v", c)
	}
	rigtest.Docker(t, e, "rm", id)
	if c := find(t, v, id); c.ID != "" {
		t.Errorf("after its removal: %+v", c)
	}
}
