package probes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// cgroup is the memory cgroup of one container.
type cgroup struct {
	dir string
	v2  bool
}

// findCgroup returns the cgroup of a container's first process. root is "/",
// or a tree that holds proc and sys.
func findCgroup(root string, pid int, container string) (cgroup, bool) {
	data, err := os.ReadFile(filepath.Join(root, fmt.Sprintf("proc/%d/cgroup", pid)))
	if err != nil {
		return cgroup{}, false
	}
	var found cgroup
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		// The process may have ended and its number been used again.
		if len(fields) < 3 || !strings.Contains(fields[2], container) {
			continue
		}
		// A hybrid host lists both versions, and accounts for memory in the first.
		if strings.Contains(","+fields[1]+",", ",memory,") {
			return cgroup{dir: filepath.Join(root, "sys/fs/cgroup/memory", fields[2])}, true
		}
		if fields[1] == "" {
			found = cgroup{dir: filepath.Join(root, "sys/fs/cgroup", fields[2]), v2: true}
		}
	}
	return found, found.v2
}

// cgroupCounts only ever rise.
type cgroupCounts struct {
	// kills counts the cgroup's processes killed for memory, under any limit.
	kills uint64
	// atLimit counts the times that its own limit left no way but a kill. Only
	// version 2 has it: version 1's failcnt also rises as the page cache fills.
	atLimit uint64
}

// read fails once the container has ended.
func (c cgroup) read() (cgroupCounts, bool) {
	if c.dir == "" {
		return cgroupCounts{}, false
	}
	if c.v2 {
		// The kernel raises oom first, so read in this order it never lags.
		events := filepath.Join(c.dir, "memory.events")
		kills, ok := readCounter(events, "oom_kill")
		atLimit, still := readCounter(events, "oom")
		return cgroupCounts{kills: kills, atLimit: atLimit}, ok && still
	}
	kills, ok := readCounter(filepath.Join(c.dir, "memory.oom_control"), "oom_kill")
	return cgroupCounts{kills: kills}, ok
}

// scope says whose limit caused the kills since the counts were before.
func (c cgroup) scope(before, after cgroupCounts) Scope {
	switch {
	case !c.v2:
		return ScopeUnknown
	case after.atLimit > before.atLimit:
		return ScopeSandbox
	}
	return ScopeHost
}
