package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// followed is what following a source has shown so far.
type followed struct {
	position watcher.Position
	workers  []crater.Worker
	findings []crater.Finding
	gaps     []watcher.Gap
}

// followAgent follows the agent's container from a position, has it log lines,
// and stops once done accepts what it has seen.
func followAgent(t *testing.T, e *rig.Engine, a *rig.Agent, from watcher.Position, lines string, done func(followed) bool) followed {
	t.Helper()
	source := "docker:" + a.Name
	opts := watcher.FollowOptions{Sources: []string{source}, DockerHost: e.Host, Positions: map[string]watcher.Position{source: from}}
	var mu sync.Mutex
	seen := followed{position: from}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- watcher.Follow(ctx, opts, func(u watcher.Update) {
			mu.Lock()
			defer mu.Unlock()
			if u.Position != "" {
				seen.position = u.Position
			}
			if u.Workers != nil {
				seen.workers = u.Workers
			}
			seen.findings, seen.gaps = append(seen.findings, u.Findings...), append(seen.gaps, u.Gaps...)
		})
	}()
	await := func(what string, match func(followed) bool) {
		rigtest.Eventually(t, what, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return match(seen)
		})
	}
	defer stop()
	await("a position", func(f followed) bool { return f.position != "" })
	_, err := a.Write([]byte(lines))
	rigtest.Check(t, err)
	await("the last line to be read", done)
	stop()
	rigtest.Check(t, <-ended)
	return seen
}

// TestContainerPosition resumes the default source from a release's position.
// A new container gets the recorded log, and its ID replaces the recorded one.
func TestContainerPosition(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, r release) {
		e := rigtest.Engine(t, rig.EngineOptions{Dir: rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB}).Dir})
		a := rigtest.Agent(t, e, rig.AgentOptions{})
		if recording() {
			r.recordContainer(t, e, a)
			rigtest.Check(t, a.Replace(t.Context(), rig.AgentImage))
		}
		log, id := r.read(t, "container/json.log"), `"`+string(r.read(t, "container/id"))+`"`
		appendText(t, a.LogPath(), string(log))
		from := strings.Replace(string(r.read(t, "container/position")), id, `"`+a.ID()+`"`, 1)
		// The recorded log goes on past the position, and this line comes after it.
		last := rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-0 processing crate last-1.0.0")
		seen := followAgent(t, e, a, watcher.Position(from), last, func(f followed) bool {
			return slices.ContainsFunc(f.workers, func(w crater.Worker) bool { return w.Crate == "last-1.0.0" })
		})

		today := facts{}
		today.add("gaps", fmt.Sprint(seen.gaps))
		today.add("findings", fmt.Sprint(len(seen.findings)))
		for _, f := range seen.findings {
			job, err := json.Marshal(f.Job)
			rigtest.Check(t, err)
			today.addValues(t, "finding "+f.Crate, job)
			today.add("finding "+f.Crate, fmt.Sprintf("id %q, replaces %q", f.ID, f.Replaces))
		}
		for _, w := range seen.workers {
			today.add(w.Name, fmt.Sprintf("crate %q, toolchain %q", w.Crate, w.Toolchain))
		}
		r.check(t, "container/resumed.txt", today)
	})
}

// recordContainer stores the lines after the position as Docker logged them:
// its times decide which failure belongs to which job.
func (r release) recordContainer(t *testing.T, e *rig.Engine, a *rig.Agent) {
	t.Helper()
	seen := followAgent(t, e, a, "", streamBefore, func(f followed) bool { return len(f.findings) == 2 })
	_, err := a.Write([]byte(streamAfter))
	rigtest.Check(t, err)
	var log []byte
	rigtest.Eventually(t, "the rest of the log", func() bool {
		log, err = os.ReadFile(a.LogPath())
		return err == nil && bytes.Count(log, []byte("\n")) == strings.Count(streamBefore+streamAfter, "\n")
	})
	r.write(t, "container/id", []byte(a.ID()))
	r.write(t, "container/json.log", log)
	r.write(t, "container/position", []byte(seen.position))
}
