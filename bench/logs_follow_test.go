//go:build bench

package bench

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// BenchmarkFollowStream follows a file through a million jobs of 8 workers, one
// in ten failing, and then measures the follower at rest.
func BenchmarkFollowStream(b *testing.B) {
	for b.Loop() {
		path := filepath.Join(b.TempDir(), "agent.log")
		file, err := os.Create(path)
		rigtest.Check(b, err)
		var updates, findings atomic.Int64
		ctx, stop := context.WithCancel(b.Context())
		var following sync.WaitGroup
		following.Go(func() {
			err := watcher.Follow(ctx, watcher.FollowOptions{Sources: []string{path}}, func(u watcher.Update) {
				updates.Add(1)
				findings.Add(int64(len(u.Findings)))
			})
			if err != nil {
				b.Error(err)
			}
		})
		rigtest.Eventually(b, "the follower to start", func() bool { return updates.Load() > 0 })

		written := 0
		heapAfter := func(jobs int) float64 {
			w := bufio.NewWriter(file)
			for ; written < jobs; written++ {
				writeStreamJob(w, written)
			}
			rigtest.Check(b, w.Flush())
			rigtest.Eventually(b, "every finding", func() bool { return findings.Load() == int64(jobs/10) })
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return float64(stats.HeapAlloc) / rig.MiB
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(heapAfter(100_000), "heap-MiB-at-100k")
		b.ReportMetric(heapAfter(1_000_000), "heap-MiB-at-1M")

		const settle, rest = 5 * time.Second, 30 * time.Second
		time.Sleep(settle)
		before := ownCPUTime(b)
		time.Sleep(rest)
		b.ReportMetric(100*(ownCPUTime(b)-before).Seconds()/rest.Seconds(), "idle-%core")
		stop()
		following.Wait()
		rigtest.Check(b, file.Close())
	}
}

func writeStreamJob(w *bufio.Writer, n int) {
	line := func(level, module, text string) {
		fmt.Fprintf(w, "[2026-03-01T10:00:00Z %-5s %s] %s\n", level, module, text)
	}
	crate := fmt.Sprintf("crate%d-1.0.0", n)
	line("INFO", "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s", n%8, crate))
	line("INFO", "crater::runner::test", "checking "+crate+" against beta for run")
	if n%10 == 0 {
		line("ERROR", "crater::runner::worker", "task check beta of crate "+crate+" failed")
		line("ERROR", "crater::utils", "No space left on device (os error 28)")
	}
}

func ownCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	rigtest.Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
