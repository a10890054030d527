//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func bigWorkspace(b *testing.B) (*rig.Disk, *rig.Workspace) {
	b.Helper()
	disk := rigtest.Disk(b, rig.DiskOptions{Size: 4 * rig.GiB})
	return disk, rigtest.Workspace(b, disk)
}

func pruneCall(b *testing.B, ws *rig.Workspace, args ...string) []string {
	b.Helper()
	return sidecarOn(b, append([]string{
		"prune", "--workspace", ws.Dir, "--state-dir", b.TempDir(), "--docker-host", "none", "--syslog", "none", "--containerd", "none",
	}, args...)...)
}

func median(spans []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(spans))[len(spans)/2]
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// BenchmarkReaction is the time from one write that passes the high mark to the
// first entry gone. Crater's own watcher looks every 30 s.
func BenchmarkReaction(b *testing.B) {
	disk, ws := bigWorkspace(b)
	rigtest.Daemon(b, rig.SidecarOptions{Workspace: ws.Dir})
	for b.Loop() {
		var spans []time.Duration
		for round := range 15 {
			for i := range 200 {
				rigtest.Plant(b, ws.PlantGit, rig.Plant{Name: fmt.Sprint("repo", i), Size: 8 * rig.KiB, Files: 10, Age: 2 * time.Hour})
			}
			oldest := rigtest.Plant(b, ws.PlantGit, rig.Plant{Name: "oldest", Size: rig.MiB, Age: 1000 * time.Hour})
			time.Sleep(time.Second + time.Duration(round)*37*time.Millisecond) // across the sampling's phases
			rigtest.Check(b, disk.FillTo(0.76))
			began := time.Now()
			for rig.Exists(oldest.Dir) && time.Since(began) < time.Minute {
				time.Sleep(time.Millisecond)
			}
			spans = append(spans, time.Since(began))
			time.Sleep(time.Second)
			rigtest.Check(b, disk.Unfill())
			rigtest.Check(b, ws.Purge())
		}
		b.ReportMetric(milliseconds(median(spans)), "median-ms")
		b.ReportMetric(milliseconds(slices.Max(spans)), "worst-ms")
	}
}

// BenchmarkRemove compares the whole of `prune --all`, with its start, its
// measuring and its ledger, against rm -rf on a target of 50,000 files.
func BenchmarkRemove(b *testing.B) {
	_, ws := bigWorkspace(b)
	target := ws.Path("builds/worker-0-tc1/target")
	timeOf := func(call ...string) time.Duration {
		for i := range 50_000 {
			rigtest.Check(b, rig.WriteFile(filepath.Join(target, fmt.Sprintf("debug/%d/%d", i/100, i)), 2*rig.KiB))
		}
		syscall.Sync()
		wall := measureLogs(b, call...).wall
		if rig.Exists(target) {
			b.Fatalf("%s left the target", call[0])
		}
		return wall
	}
	for b.Loop() {
		var prune, rm []time.Duration
		for range 5 {
			prune, rm = append(prune, timeOf(pruneCall(b, ws, "--all")...)), append(rm, timeOf("rm", "-rf", target))
		}
		b.ReportMetric(milliseconds(median(prune)), "prune-ms")
		b.ReportMetric(milliseconds(median(rm)), "rm-ms")
	}
}

// longestWait takes cargo's lock over and over, as a fetch would, until ctx ends.
func longestWait(ctx context.Context, b *testing.B, ws *rig.Workspace) <-chan time.Duration {
	file, err := os.OpenFile(filepath.Join(ws.CargoHome(), ".package-cache"), os.O_CREATE, 0o644)
	rigtest.Check(b, err)
	result := make(chan time.Duration, 1)
	go func() {
		defer file.Close()
		var longest time.Duration
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			began := time.Now()
			if syscall.Flock(int(file.Fd()), syscall.LOCK_EX) == nil {
				longest = max(longest, time.Since(began))
				_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) // a failure would stall the prune, and show
			}
		}
		result <- longest
	}()
	return result
}

// BenchmarkEntries plans, and then removes, every entry of a workspace in which
// sixteen jobs each pin 500 crates. du over the same tree is the peer.
func BenchmarkEntries(b *testing.B) {
	for _, entries := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			for b.Loop() {
				_, ws := bigWorkspace(b)
				var pinned []rig.Planted
				for i := range entries / 2 { // a .crate file and its source
					p := rigtest.Plant(b, ws.PlantRegistry, rig.Plant{Name: fmt.Sprint("crate", i), Size: 2, Age: time.Duration(i) * time.Minute})
					if i < 516 {
						pinned = append(pinned, p)
					}
				}
				for job := range 16 {
					_, err := ws.PlantSource(fmt.Sprintf("worker-%d-tc1", job), pinned[job:job+500]...)
					rigtest.Check(b, err)
				}
				syscall.Sync()
				du := measureLogs(b, "du", "-s", ws.Dir)
				plan := measureLogs(b, pruneCall(b, ws, "--all", "--dry-run")...)
				ctx, stop := context.WithCancel(b.Context())
				wait := longestWait(ctx, b, ws)
				prune := measureLogs(b, pruneCall(b, ws, "--all")...)
				if stop(); prune.lines < entries-2*len(pinned) || !pinned[20].Present() {
					b.Fatalf("the prune printed %d lines", prune.lines)
				}
				b.ReportMetric(milliseconds(du.wall), "du-ms")
				b.ReportMetric(milliseconds(plan.wall), "plan-ms")
				b.ReportMetric(plan.peakMiB, "plan-MiB")
				b.ReportMetric(milliseconds(prune.wall), "prune-ms")
				b.ReportMetric(prune.peakMiB, "prune-MiB")
				b.ReportMetric(milliseconds(<-wait), "longest-lock-ms")
			}
		})
	}
}
