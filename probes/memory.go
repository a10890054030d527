package probes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/shirou/gopsutil/v3/common"
	"github.com/shirou/gopsutil/v3/mem"
)

// Memory is the state of the host's memory.
type Memory struct {
	TotalBytes     uint64 `json:"total_bytes"`
	AvailableBytes uint64 `json:"available_bytes"`
	// Pressure is the share, from 0 to 1, of the last ten seconds in which some
	// task waited for memory. It is 0 where the kernel does not measure it.
	Pressure float64 `json:"pressure"`
	// OOMKills counts the kernel's kills since boot, whichever limit was hit.
	OOMKills uint64 `json:"oom_kills"`
	// Uncounted reports a kernel that does not give OOMKills.
	Uncounted bool `json:"uncounted,omitempty"`
}

// Used is the share of memory that is not available.
func (m Memory) Used() float64 { return share(m.TotalBytes, m.AvailableBytes) }

const memoryLimit = 2 * time.Second

// NewMemory returns a probe of the host's memory.
func NewMemory() *Probe[Memory] {
	return newProbe(memoryLimit, func(ctx context.Context) (Memory, error) { return readMemory(ctx, "/proc") })
}

func readMemory(ctx context.Context, proc string) (Memory, error) {
	stat, err := mem.VirtualMemoryWithContext(context.WithValue(ctx, common.EnvKey, common.EnvMap{common.HostProcEnvKey: proc}))
	if err != nil {
		return Memory{}, fmt.Errorf("read memory: %w", err)
	}
	// gopsutil takes a file that it cannot open for an empty one.
	if stat.Total == 0 {
		return Memory{}, stateError{StateMissing, fmt.Errorf("%s/meminfo gives no total", proc)}
	}
	kills, counted := readCounter(filepath.Join(proc, "vmstat"), "oom_kill")
	m := Memory{TotalBytes: stat.Total, AvailableBytes: stat.Available, OOMKills: kills, Uncounted: !counted}
	if fs, err := procfs.NewFS(proc); err == nil {
		if psi, err := fs.PSIStatsForResource("memory"); err == nil && psi.Some != nil {
			m.Pressure = psi.Some.Avg10 / 100
		}
	}
	return m, nil
}

// readCounter finds one number in a kernel file of "name value" lines.
func readCounter(path, name string) (uint64, bool) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, false
	}
	return counterIn(data, name)
}

func counterIn(data []byte, name string) (uint64, bool) {
	for line := range strings.Lines(string(data)) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			n, err := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
