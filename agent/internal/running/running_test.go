package running

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// A job that was last measured before it wrote would pass for innocent of a full disk.
func TestJobsAreMeasuredWhileTheEngineIsSlowToList(t *testing.T) {
	workspace, layer := t.TempDir(), t.TempDir()
	target := targetOf(workspace, "worker-0-tc1")
	rigtest.Check(t, os.MkdirAll(target, 0o755))
	slow, answer := context.WithCancel(t.Context())
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.51")
		switch path.Base(path.Dir(r.URL.Path)) {
		case "containers":
			if lists.Add(1) > 1 {
				<-slow.Done()
			}
			fmt.Fprint(w, `[{"Id":"a","State":"running","Names":["/busy_bee"]}]`)
		case "a":
			fmt.Fprintf(w, `{"Id":"a","Name":"/busy_bee","Created":"2020-01-01T00:00:00Z","Config":{},"HostConfig":{},"State":{"Running":true},
				"GraphDriver":{"Data":{"UpperDir":%q}},"Mounts":[{"Type":"bind","Source":%q,"Destination":%q}]}`,
				layer, filepath.Join(workspace, rustwide.Slot("worker-0-tc1").SourceDir()), rustwide.SandboxSource)
		}
	}))
	defer server.Close()
	defer answer()
	client, err := engine.New("tcp://" + server.Listener.Addr().String())
	rigtest.Check(t, err)
	defer client.Close()

	var latest atomic.Pointer[Look]
	latest.Store(&Look{})
	meter := New(engine.NewInventory(client), workspace, "agent", Agent{})
	meter.SetPaces(nil, plan.Urgent)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { meter.Run(ctx, func(look Look) { latest.Store(&look) }) })
	rigtest.Eventually(t, "the slow listing", func() bool { return lists.Load() == 2 && len(latest.Load().Jobs) == 1 })
	listedAt := latest.Load().At

	const size = 1 << 20
	const inTarget, inLayer = 0, 1
	written := func(use int) float64 { return latest.Load().Jobs[0].Uses[use].Size.Bytes }
	rigtest.Check(t, os.WriteFile(filepath.Join(target, "big"), make([]byte, size), 0o644))
	for i := range 2 { // so that a whole look has begun since
		rigtest.Check(t, os.WriteFile(filepath.Join(layer, fmt.Sprint(i)), make([]byte, size), 0o644))
		rigtest.Eventually(t, "the job's growth", func() bool { return written(inLayer) >= float64(size*(i+1)) })
	}
	if written(inTarget) >= size {
		t.Error("a sandbox with no process was charged with what the slot's next job wrote")
	}
	if look := latest.Load(); !look.At.Equal(listedAt) || lists.Load() != 2 {
		t.Errorf("after %d listings the jobs are as of %s, want 2 and %s", lists.Load(), look.At.Format(time.StampMilli), listedAt.Format(time.StampMilli))
	}
	answer()
	rigtest.Eventually(t, "the late listing", func() bool { return latest.Load().At.After(listedAt) })
}
