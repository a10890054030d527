package probes

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MemoryPeak follows the most memory that one container's processes have used. The page
// cache is left out: it grows to any limit, and the kernel takes it back when it must.
type MemoryPeak struct {
	cgroup              cgroup
	mostUsed, mostCache uint64
	// kernelPeak is the kernel's own figure, which has the page cache.
	kernelPeak uint64
}

// NewMemoryPeak is for the container whose first process has the given PID.
func NewMemoryPeak(pid int, container string) MemoryPeak {
	found, _ := findCgroup("/", pid, container) // without one the peak stays 0
	return MemoryPeak{cgroup: found}
}

// Sample returns the peak so far. One between two samples shows in the kernel's figure.
func (p *MemoryPeak) Sample() uint64 {
	peakFile, anonymous, cached := "memory.max_usage_in_bytes", "rss", "cache"
	if p.cgroup.v2 {
		peakFile, anonymous, cached = "memory.peak", "anon", "file"
	}
	if p.cgroup.dir != "" {
		text, _ := os.ReadFile(filepath.Join(p.cgroup.dir, peakFile)) // older kernels have none
		peak, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		// These are read after the peak, so that no cache in it is missed.
		if stat, err := os.ReadFile(filepath.Join(p.cgroup.dir, "memory.stat")); err == nil {
			used, _ := counterIn(stat, anonymous)
			cache, _ := counterIn(stat, cached)
			shared, _ := counterIn(stat, "shmem")
			p.mostUsed, p.mostCache, p.kernelPeak = max(p.mostUsed, used+shared), max(p.mostCache, cache-min(shared, cache)), max(p.kernelPeak, peak)
		}
	}
	return max(p.mostUsed, p.kernelPeak-min(p.mostCache, p.kernelPeak))
}
