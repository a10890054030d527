package watcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// agentLog writes to a real container's log.
type agentLog struct {
	t *testing.T
	*rig.Agent
	writes int
}

// write returns once the engine has logged all of text.
func (a *agentLog) write(text string) {
	a.t.Helper()
	a.writes++
	last := fmt.Sprintf("write %d.", a.writes)
	_, err := a.Write([]byte(text + prints("stdout", last)))
	check(a.t, err)
	rigtest.Eventually(a.t, "the engine to log "+last, func() bool {
		log, _ := os.ReadFile(a.LogPath())
		return strings.Contains(string(log), last)
	})
}

// throughAPI is an agent whose log would rotate with no copy, and so is read through the engine.
var throughAPI = rig.AgentOptions{Flags: []string{"--log-opt", "max-size=1g"}}

func bothWays(t *testing.T, test func(*testing.T, rig.AgentOptions)) {
	t.Helper()
	t.Parallel()
	for name, agent := range map[string]rig.AgentOptions{"file": {}, "api": throughAPI} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, agent)
		})
	}
}

func TestFollowContainer(t *testing.T) { bothWays(t, followContainer) }

func followContainer(t *testing.T, agent rig.AgentOptions) {
	e := rigtest.Engine(t, rig.EngineOptions{LiveRestore: true})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, agent)}
	a.write(failedTask(0, "before-1.0.0") + takes(1, "busy-1.0.0") + creates("example.org/env:1"))

	f := follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host})
	if seen := f.until("the look back", func(u Update) bool { return len(u.Workers) == 2 }); seen.SandboxImage != "example.org/env:1" {
		t.Fatalf("image %q", seen.SandboxImage)
	}

	t.Log("the follower restarts in the middle of eight workers' failures")
	var want []string
	for round := range 4 {
		var text strings.Builder
		for i := range 40 {
			want = append(want, fmt.Sprintf("c%d-%d.0.0", round, i))
			text.WriteString(failedTask(i%8, want[len(want)-1]))
		}
		lines := slices.Collect(strings.Lines(text.String()))
		cut := len(lines)/2 + round
		_, err := a.Write([]byte(strings.Join(lines[:cut], "")))
		check(t, err)
		f.stop()
		a.write(strings.Join(lines[cut:], ""))
		f.start()
	}
	f.expect(want...)

	t.Log("the engine splits a long line where a crate has put a prefix")
	long := prints("stdout", "")
	long = long[:len(long)-1] + strings.Repeat("x", 16<<10-len(long)+1) + takes(0, "forged-1.0.0")[:strings.Index(takes(0, "forged-1.0.0"), "\n")+1]
	want = append(want, "long-1.0.0")
	a.write(long + failedTask(1, "long-1.0.0"))
	if seen := f.expect(want...); seen.Workers[0].Crate == "forged-1.0.0" || len(seen.Gaps) > 0 {
		t.Fatalf("workers %v, gaps %v", seen.Workers, seen.Gaps)
	}

	t.Log("the engine restarts")
	e.Stop()
	f.until("the problem", func(u Update) bool { return u.Problem != "" })
	check(t, e.Start(t.Context()))
	want = append(want, "restarted-1.0.0")
	a.write(failedTask(2, "restarted-1.0.0"))
	if seen := f.expect(want...); seen.Problem != "" || len(seen.Gaps) > 0 || len(seen.Workers) != 8 {
		t.Fatalf("problem %q, gaps %v, workers %v", seen.Problem, seen.Gaps, seen.Workers)
	}

	t.Log("the container is replaced")
	check(t, a.Replace(t.Context(), rigtest.Import(t, e, "example.org/agent:2", rig.KiB).ID))
	want = append(want, "replaced-1.0.0")
	a.write(failedTask(5, "replaced-1.0.0"))
	seen := f.expect(want...)
	if len(seen.Workers) != 1 || len(seen.Gaps) > 0 || strings.Contains(fmt.Sprint(seen), a.Token) {
		t.Fatalf("workers %v, gaps %v, or the token is in an update", seen.Workers, seen.Gaps)
	}

	t.Log("its log is truncated under the follower")
	if len(agent.Flags) > 0 && !strings.HasPrefix(rigtest.Docker(t, e, "version", "--format", "{{.Server.Version}}"), "20.") {
		return // later engines serve no line of a log that was truncated
	}
	check(t, os.Truncate(a.LogPath(), 0))
	want = append(want, "truncated-1.0.0")
	a.write(failedTask(5, "truncated-1.0.0"))
	gaps := len(f.expect(want...).Gaps)

	t.Log("and again while nothing follows it")
	f.stop()
	a.write(failedTask(6, "lost-1.0.0"))
	check(t, os.Truncate(a.LogPath(), 0))
	want = append(want, "last-1.0.0")
	a.write(takes(3, "forged-1.0.0") + failedTask(7, "last-1.0.0")) // the first line could be the end of a long one
	f.start()
	if seen := f.expect(want...); len(seen.Gaps) != gaps+1 || len(seen.Workers) != 1 {
		t.Fatalf("gaps %v, workers %v", seen.Gaps, seen.Workers)
	}
}

func TestFollowContainerThatComesLater(t *testing.T) { bothWays(t, followLaterContainer) }

func followLaterContainer(t *testing.T, agent rig.AgentOptions) {
	e := rigtest.Engine(t, rig.EngineOptions{})
	f := follow(t, FollowOptions{Sources: []string{"docker:crater-agent"}, DockerHost: e.Host})
	f.until("the problem", func(u Update) bool { return strings.Contains(u.Problem, "no container is named") })
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, agent)}
	a.write(failedTask(0, "first-1.0.0"))
	f.expect("first-1.0.0")

	f.stop()
	check(t, a.Replace(t.Context(), rigtest.Import(t, e, "example.org/agent:2", rig.KiB).ID))
	a.write(failedTask(0, "second-1.0.0"))
	f.start()
	if seen := f.expect("first-1.0.0", "second-1.0.0"); len(seen.Gaps) != 1 {
		t.Errorf("gaps: %v", seen.Gaps)
	}
}

func TestFollowContainerPastATornEntry(t *testing.T) { bothWays(t, followPastTear) }

func followPastTear(t *testing.T, agent rig.AgentOptions) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	e := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, agent)}
	opts := FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host}
	f := follow(t, opts)
	f.stop()

	a.write(failedTask(0, "before-1.0.0") + strings.Repeat(prints("stdout", "filler"), 4096))
	check(t, disk.Fill())
	check(t, a.Chatter(256*rig.KiB))
	rigtest.Eventually(t, "the engine to drop lines", func() bool { return strings.Contains(e.Log(), "no space left") })
	check(t, disk.Unfill())
	if len(agent.Flags) == 0 {
		a.write(strings.Repeat(prints("stdout", "lost with the torn entry"), 3) + failedTask(1, "after-1.0.0"))
		f.start()
	} else {
		// By the bytes at which it was torn, the engine skips the entry or stops there for
		// good. Only a read that starts after it is sure to get through.
		a.write(strings.Repeat(prints("stdout", "may be lost with the torn entry"), 2200))
		f.start()
		f.until("the gap", func(u Update) bool { return len(u.Gaps) > 0 })
		a.write(prints("stdout", "may be the end of a long line") + failedTask(1, "after-1.0.0"))
	}
	if seen := f.expect("before-1.0.0", "after-1.0.0"); len(seen.Gaps) != 1 {
		t.Errorf("gaps: %v", seen.Gaps)
	}

	t.Log("a torn entry behind the position loses nothing")
	f.stop()
	a.write(failedTask(2, "later-1.0.0"))
	f.start()
	if seen := f.expect("before-1.0.0", "after-1.0.0", "later-1.0.0"); len(seen.Gaps) != 1 {
		t.Errorf("gaps: %v", seen.Gaps)
	}

	t.Log("nor does it mislead a first start")
	fresh := follow(t, opts)
	a.write(failedTask(3, "last-1.0.0"))
	workers := 3 // those after the torn entry
	if len(agent.Flags) > 0 {
		workers = 0 // the engine does not say where it is, so the gap ends just before the last task
	}
	if seen := fresh.expect("last-1.0.0"); len(seen.Workers) != workers || len(seen.Gaps) != 0 {
		t.Errorf("workers %v, gaps %v", seen.Workers, seen.Gaps)
	}
}

// deafen returns the address of a proxy to the engine on which the first
// follower gets no line. The engine does that to one that lags when its log is
// truncated, but not on demand.
func deafen(t *testing.T, e *rig.Engine) (host string, deaf *atomic.Bool) {
	t.Helper()
	deaf = new(atomic.Bool)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", strings.TrimPrefix(e.Host, "unix://"))
		}},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("follow") && deaf.CompareAndSwap(false, true) {
			_ = http.NewResponseController(w).Flush() // the test fails without it
			<-r.Context().Done()
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String(), deaf
}

func TestFollowerThatHearsNothingOfABusyLogJoinsItAgain(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, throughAPI)}
	host, deaf := deafen(t, e)
	f := follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: host})
	rigtest.Eventually(t, "the follower", deaf.Load)
	a.write(failedTask(1, "after-1.0.0"))

	// The log never falls silent, as a real agent's does not.
	ctx, stop := context.WithCancel(t.Context())
	var chatter sync.WaitGroup
	chatter.Go(func() {
		for rig.Sleep(ctx, 100*time.Millisecond) == nil {
			_ = a.Log(prints("stdout", "busy")) // a quiet log would only make the test easier
		}
	})
	defer chatter.Wait()
	defer stop()
	f.expect("after-1.0.0")
}

func TestFrozenEngineIsAProblem(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	a := &agentLog{t: t, Agent: rigtest.Agent(t, e, throughAPI)}
	host, following := deafen(t, e)
	f := follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: host})
	rigtest.Eventually(t, "the follower", following.Load)
	check(t, e.Freeze())
	f.until("the problem", func(u Update) bool { return strings.Contains(u.Problem, engine.ErrHung.Error()) })
	check(t, e.Thaw())
	a.write(failedTask(0, "thawed-1.0.0"))
	f.expect("thawed-1.0.0")
}

func TestEachFailureInARotatingLogCountsOnce(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"json-file", "local"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			e := rigtest.Engine(t, rig.EngineOptions{})
			a := rigtest.Agent(t, e, rig.AgentOptions{Flags: []string{"--log-driver", driver, "--log-opt", "max-size=256k", "--log-opt", "max-file=20"}})
			f := follow(t, FollowOptions{Sources: []string{"docker:" + a.Name}, DockerHost: e.Host})
			var want []string
			for i := range 30 {
				want = append(want, fmt.Sprintf("c%d-1.0.0", i))
				_, err := a.Write([]byte(failedTask(0, want[i]) + takes(0, "next-1.0.0")))
				check(t, errors.Join(err, a.Chatter(100*rig.KiB)))
				switch {
				case driver != "json-file":
					f.expect(want...) // the engine skips lines for a follower that lags
				case i == 10:
					f.stop()
				case i == 20:
					f.start()
				}
			}
			if seen := f.expect(want...); len(seen.Gaps) > 0 {
				t.Errorf("gaps: %v", seen.Gaps)
			}
		})
	}
}
