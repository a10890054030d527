package probes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestFindCgroup(t *testing.T) {
	root := t.TempDir()
	writeTree(t, root, map[string]string{
		"proc/1/cgroup": "0::/system.slice/docker-abc.scope\n",
		"proc/2/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/docker/abc\n",
		"proc/3/cgroup": "0::/user.slice\n",
	})
	for pid, want := range map[int]cgroup{
		1: {dir: root + "/sys/fs/cgroup/system.slice/docker-abc.scope", v2: true},
		2: {dir: root + "/sys/fs/cgroup/memory/docker/abc"},
		3: {},
		4: {},
	} {
		if got, ok := findCgroup(root, pid, "abc"); got != want || ok != (want.dir != "") {
			t.Errorf("process %d: got %+v, %t", pid, got, ok)
		}
	}
}

// Under cgroup v2 Docker sends the same event whoever ran out.
func TestCgroupV2TellsTheLimitFromTheHost(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for name, c := range map[string]struct {
		oom, kills int
		gone       bool
		want       Scope
	}{
		"own limit":     {oom: 1, kills: 1, want: ScopeSandbox},
		"host":          {kills: 1, want: ScopeHost},
		"already ended": {gone: true, want: ScopeUnknown},
	} {
		k := NewKills(nil, "")
		k.root = t.TempDir()
		writeTree(t, k.root, map[string]string{
			"memory.events": fmt.Sprintf("low 0\nhigh 0\nmax 212\noom %d\noom_kill %d\noom_group_kill 0\n", c.oom, c.kills),
		})
		if c.gone {
			rigtest.Check(t, os.Remove(filepath.Join(k.root, "memory.events")))
		}
		k.sandboxes[id] = &sandbox{slot: "worker-1-tc0", limit: 1 << 30, cgroup: cgroup{dir: k.root, v2: true}}
		k.Listen(t.Context(), engine.Event{Kind: engine.ContainerOOM, At: time.Now(), ID: id}, engine.Details{})
		if got := k.Since(time.Time{}); len(got) != 1 || got[0].Scope != c.want || got[0].Worker != "worker-1-tc0" {
			t.Errorf("%s: got %+v, want one kill of scope %s", name, got, c.want)
		}
	}
}
