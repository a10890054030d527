package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// followed is what following a source has shown so far.
type followed struct {
	position watcher.Position
	workers  []watcher.Worker
	findings []watcher.Finding
	gaps     []watcher.Gap
}

func (f followed) hasCrate(crate string) bool {
	for _, w := range f.workers {
		if w.Crate == crate {
			return true
		}
	}
	return false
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
			seen := followAgent(t, e, a, "", streamBefore, func(f followed) bool { return len(f.findings) == 2 })
			log, err := os.ReadFile(a.LogPath())
			rigtest.Check(t, err)
			r.write(t, "container/id", []byte(a.ID()))
			r.write(t, "container/json.log", log)
			r.write(t, "container/position", []byte(seen.position))
			r.write(t, "container/rest.log", []byte(streamAfter))
			rigtest.Check(t, a.Replace(t.Context(), rig.AgentImage))
		}
		appendText(t, a.LogPath(), string(r.read(t, "container/json.log")))
		id, rest := `"`+string(r.read(t, "container/id"))+`"`, r.read(t, "container/rest.log")
		from := strings.Replace(string(r.read(t, "container/position")), id, `"`+a.ID()+`"`, 1)
		// The last line gives a worker its next crate, and so ends every job before it.
		last := string(bytes.TrimSpace(rest[bytes.LastIndexByte(rest, ' '):]))
		seen := followAgent(t, e, a, watcher.Position(from), string(rest), func(f followed) bool { return f.hasCrate(last) })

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
