//go:build bench

package bench

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// BenchmarkHugeTargets has a workspace of real size at 73%, with eight idle targets
// of 500,000 files and 10,000 cold dependencies. It measures the daemon at rest there, and its first pass: once
// when it has walked the targets, and once just after a start, from a cold cache.
// The peer is a du of one target, which is what measuring before acting would cost.
func BenchmarkHugeTargets(b *testing.B) {
	for b.Loop() {
		disk := rigtest.Disk(b, rig.DiskOptions{Size: 375 * rig.GiB, HostDefaults: true})
		ws := rigtest.Workspace(b, disk)
		var planting errgroup.Group
		planting.SetLimit(runtime.NumCPU())
		for worker := range 8 {
			planting.Go(func() error {
				_, err := ws.AllocateTarget(b.Context(), rig.Plant{Name: fmt.Sprintf("worker-%d-tc1", worker), Size: 30 * rig.GiB, Files: 500_000, Age: time.Hour})
				return err
			})
		}
		for i := range 10_000 {
			_, err := ws.AllocateRegistry(rig.Plant{Name: fmt.Sprint("cold", i), Size: 512 * rig.KiB, Age: 3 * time.Hour})
			rigtest.Check(b, err)
		}
		rigtest.Check(b, errors.Join(planting.Wait(), disk.FillTo(0.73), disk.DropCaches()))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(milliseconds(measureLogs(b, "du", "-s", ws.Path("builds/worker-0-tc1/target")).wall), "du-one-ms")

		rigtest.Check(b, disk.DropCaches())
		daemon, engine := daemonWithEngine(b, ws)
		b.ReportMetric(awaitRest(b, daemon).Seconds(), "first-walk-cpu-s")
		reportIdle(b, daemon, engine)

		reportFirstPass(b, "known", disk, daemon)

		rigtest.Check(b, errors.Join(daemon.Stop(), disk.FillTo(0.73), disk.DropCaches(), daemon.Start(b.Context())))
		reportFirstPass(b, "cold", disk, daemon)
	}
}

// awaitRest returns the CPU time that the daemon took before it came to rest.
func awaitRest(b *testing.B, daemon *rig.Sidecar) (spent time.Duration) {
	b.Helper()
	for {
		time.Sleep(15 * time.Second) // longer than the rest between two first walks
		now := footprintOf(b, daemon.PID()).cpu
		if now-spent < 300*time.Millisecond {
			return now
		}
		spent = now
	}
}

// reportFirstPass takes the disk over its high mark with one write.
func reportFirstPass(b *testing.B, name string, disk *rig.Disk, daemon *rig.Sidecar) {
	b.Helper()
	rigtest.Check(b, disk.FillTo(0.76))
	began, least := time.Now(), rigtest.Usage(b, disk).Free
	timeUntil := func(done func(rig.Usage) bool) time.Duration {
		for !done(rigtest.Usage(b, disk)) {
			if time.Sleep(5 * time.Millisecond); time.Since(began) > 5*time.Minute {
				b.Fatalf("the disk is still %.1f%% full:\n%s", 100*rigtest.Usage(b, disk).Share(), daemon.Output())
			}
		}
		return time.Since(began)
	}
	b.ReportMetric(milliseconds(timeUntil(func(u rig.Usage) bool { return u.Free >= least+16*rig.MiB })), name+"-first-16MiB-ms")
	b.ReportMetric(timeUntil(func(u rig.Usage) bool { return u.Share() <= 0.65 }).Seconds(), name+"-low-mark-s")
	awaitRest(b, daemon)
	proc, err := procfs.NewProc(daemon.PID())
	rigtest.Check(b, err)
	status, err := proc.NewStatus()
	rigtest.Check(b, err)
	b.ReportMetric(float64(status.VmHWM)/rig.MiB, name+"-peak-MiB")
}
