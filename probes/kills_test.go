package probes

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// runKills runs a collector that can see only the given parts of the host.
func runKills(t *testing.T, host, workspace string, visible ...string) *Kills {
	t.Helper()
	k := NewKills(nil, workspace)
	k.root = t.TempDir()
	for _, name := range visible {
		rigtest.Check(t, os.Symlink("/"+name, filepath.Join(k.root, name)))
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	if host != "" {
		client, err := engine.New(host)
		rigtest.Check(t, err)
		t.Cleanup(func() { client.Close() })
		k.inventory = engine.NewInventory(client)
		running.Go(func() { k.inventory.Follow(t.Context(), k.Listen) })
	}
	running.Go(func() { k.Run(t.Context()) })
	return k
}

// killsIn leaves out the rest of the machine, which has kills of its own.
func killsIn(k *Kills, id string) []Kill {
	return slices.DeleteFunc(k.Since(time.Time{}), func(kill Kill) bool { return kill.Container != engine.ShortID(id) })
}

func TestRealKills(t *testing.T) {
	t.Parallel()
	e := rigtest.Engine(t, rig.EngineOptions{})
	if f, err := os.Open("/dev/kmsg"); err != nil {
		rigtest.Skip(t, "cannot read the kernel's log: "+err.Error())
	} else {
		f.Close()
	}
	image, workspace := rigtest.Import(t, e, "sandbox", 0), t.TempDir()
	const limit = 32 << 20
	hog := []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"}
	all := runKills(t, e.Host, workspace, "dev", "proc", "sys")
	noKernelLog := runKills(t, e.Host, workspace, "proc", "sys")
	onlyEvents := runKills(t, e.Host, workspace)
	noDocker := runKills(t, "", workspace, "dev")
	known := func(id string, is func(*sandbox) bool, collectors ...*Kills) {
		for _, k := range collectors {
			rigtest.Eventually(t, "the sandbox to be known", func() bool {
				k.mu.Lock()
				defer k.mu.Unlock()
				return k.sandboxes[id] != nil && is(k.sandboxes[id])
			})
		}
	}
	start := func(worker string, command ...string) string {
		id := rigtest.Docker(t, e, append([]string{
			"create", "--network", "none", "--memory", "32m", "--memory-swap", "32m",
			"-v", filepath.Join(workspace, "builds", worker, "source") + ":/opt/rustwide/workdir", image.ID,
		}, command...)...)
		rigtest.Docker(t, e, "start", id)
		known(id, func(*sandbox) bool { return true }, onlyEvents)
		known(id, func(box *sandbox) bool { return box.cgroup.dir != "" }, all, noKernelLog)
		return id
	}
	want := func(name string, k *Kills, id string, want Kill) {
		t.Helper()
		var got []Kill
		defer func() { t.Logf("%s: %+v", name, got) }()
		rigtest.Eventually(t, name, func() bool {
			got = killsIn(k, id)
			return slices.ContainsFunc(got, func(kill Kill) bool {
				kill.At, kill.Container, kill.Superseded = time.Time{}, "", time.Time{}
				return kill == want
			})
		})
	}
	rigtest.Check(t, e.Restart(t.Context()))

	signalled := start("worker-0-tc0", "sleep", "3600")
	if _, err := e.Docker(t.Context(), "exec", signalled, "sh", "-c", "kill -9 $$"); err == nil {
		t.Fatal("the process survived its signal")
	}
	rigtest.Docker(t, e, "rm", "--force", signalled)

	execed := start("worker-1-tc0", "sleep", "3600")
	if _, err := e.Docker(t.Context(), append([]string{"exec", execed}, hog...)...); err == nil {
		t.Fatal("the process survived its limit")
	}
	want("all sources", all, execed, Kill{Scope: ScopeSandbox, Worker: "worker-1-tc0", Victim: "dd", LimitBytes: limit})
	want("no kernel log", noKernelLog, execed, Kill{Scope: ScopeSandbox, Worker: "worker-1-tc0", LimitBytes: limit})
	want("only events", onlyEvents, execed, Kill{Scope: ScopeUnknown, Worker: "worker-1-tc0", LimitBytes: limit})
	want("no Docker", noDocker, execed, Kill{Scope: ScopeCgroup, Victim: "dd", LimitBytes: limit})

	// Here the victim is the first process, and the container is removed at once.
	removed := start("worker-1-tc1", "sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done; exec "+strings.Join(hog, " "))
	_, _ = e.Docker(t.Context(), "exec", removed, "touch", "/tmp/go") // may die with the container
	rigtest.Docker(t, e, "wait", removed)
	rigtest.Docker(t, e, "rm", removed)
	known(removed, func(box *sandbox) bool { return !box.gone.IsZero() }, all)
	want("removed", all, removed, Kill{Scope: ScopeSandbox, Worker: "worker-1-tc1", Victim: "dd", LimitBytes: limit})

	if got := killsIn(all, execed); got[0].Superseded.IsZero() {
		t.Errorf("the worker's next sandbox did not supersede %+v", got)
	}
	if got := killsIn(all, signalled); len(got) > 0 {
		t.Errorf("kill -9 was taken for %+v", got)
	}

	// A collector that starts late must not date an old kill to its start.
	late := runKills(t, e.Host, workspace, "proc", "sys")
	known(execed, func(box *sandbox) bool { return box.cgroup.dir != "" }, late)
	if got := killsIn(late, execed); len(got) > 0 {
		t.Errorf("an old kill was news: %+v", got)
	}
}

func TestReportsOfOneKillMerge(t *testing.T) {
	at := time.UnixMilli
	sandboxes := map[string]*sandbox{"a": {slot: "worker-0-tc0", limit: 100}, "b": {slot: "worker-1-tc0", limit: 200}}
	got := mergeReports([]killReport{
		{at: at(0), source: fromDocker, scope: ScopeUnknown, container: "a"},
		{at: at(10), source: fromKernel, scope: ScopeHost, container: "a", victim: "rustc"},
		{at: at(20), source: fromKernel, scope: ScopeHost, container: "a", victim: "ld"},
		{at: at(30), source: fromDocker, scope: ScopeSandbox, container: "b"},
		{at: at(40), source: fromKernel, scope: ScopeSandbox, container: "stranger", victim: "java", limit: 300},
		{at: at(900), source: fromCgroup, scope: ScopeUnknown, container: "b"},
		{at: at(9000), source: fromCgroup, scope: ScopeUnknown, container: "a"},
	}, sandboxes)
	want := []Kill{
		{At: at(10), Scope: ScopeHost, Container: "a", Worker: "worker-0-tc0", Victim: "rustc"},
		{At: at(20), Scope: ScopeHost, Container: "a", Worker: "worker-0-tc0", Victim: "ld"},
		{At: at(40), Scope: ScopeCgroup, Container: "stranger", Victim: "java", LimitBytes: 300},
		{At: at(900), Scope: ScopeSandbox, Container: "b", Worker: "worker-1-tc0", LimitBytes: 200},
		{At: at(9000), Scope: ScopeUnknown, Container: "a", Worker: "worker-0-tc0", LimitBytes: 100},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAKillThatAgesOutLeavesNoPhantom(t *testing.T) {
	k := NewKills(nil, t.TempDir())
	killed := time.Now().Add(-History - time.Second)
	k.add(killReport{at: killed, source: fromKernel, scope: ScopeHost, container: "a"})
	k.add(killReport{at: killed.Add(10 * time.Second), source: fromDocker, scope: ScopeUnknown, container: "a"})
	if got := k.Since(time.Time{}); len(got) > 0 {
		t.Errorf("Docker's late word passed for a kill of its own: %+v", got)
	}
}
