//go:build bench

package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// footprint is what a process holds at one moment.
type footprint struct {
	residentMiB float64
	cpu         time.Duration
	descriptors int
}

func footprintOf(b *testing.B, pid int) footprint {
	b.Helper()
	proc, err := procfs.NewProc(pid)
	rigtest.Check(b, err)
	stat, err := proc.Stat()
	rigtest.Check(b, err)
	descriptors, err := proc.FileDescriptorsLen()
	rigtest.Check(b, err)
	return footprint{float64(stat.ResidentMemory()) / rig.MiB, time.Duration(stat.CPUTime() * float64(time.Second)), descriptors}
}

func dockerdOf(b *testing.B, engine *rig.Engine) int {
	b.Helper()
	procs, err := procfs.AllProcs()
	rigtest.Check(b, err)
	for _, proc := range procs {
		if args, _ := proc.CmdLine(); len(args) > 0 && filepath.Base(args[0]) == "dockerd" && strings.Contains(strings.Join(args, " "), engine.DockerRoot) {
			return proc.PID
		}
	}
	b.Fatal("dockerd is not running")
	return 0
}

// BenchmarkIdle watches the daemon on a quiet host, with both disks, both
// engines, the agent's container and an archive in a bucket. The peer is the dockerd that it watches.
func BenchmarkIdle(b *testing.B) {
	_, ws := bigWorkspace(b)
	daemon, engine := daemonWithEngine(b, ws)
	for b.Loop() {
		reportIdle(b, daemon, engine)
	}
}

func daemonWithEngine(b *testing.B, ws *rig.Workspace) (*rig.Sidecar, *rig.Engine) {
	b.Helper()
	engine := rigtest.Engine(b, rig.EngineOptions{Dir: rigtest.Disk(b, rig.DiskOptions{Size: 4 * rig.GiB}).Dir})
	rigtest.Agent(b, engine, rig.AgentOptions{Workspace: ws.Dir})
	config := rigtest.Bucket(b).Config("idle", rig.MayWrite)
	return rigtest.Daemon(b, rig.SidecarOptions{Workspace: ws.Dir, Engine: engine, Webhook: rigtest.Receiver(b).URL, Config: config}), engine
}

func reportIdle(b *testing.B, daemon *rig.Sidecar, engine *rig.Engine) {
	b.Helper()
	const span = 200 * time.Second // longer than the probes' history
	pids := map[string]int{"sidecar": daemon.PID(), "dockerd": dockerdOf(b, engine)}
	time.Sleep(10 * time.Second)
	before := map[string]footprint{}
	for name, pid := range pids {
		before[name] = footprintOf(b, pid)
	}
	time.Sleep(span)
	for name, pid := range pids {
		after := footprintOf(b, pid)
		b.ReportMetric(after.residentMiB, name+"-MiB")
		b.ReportMetric(100*(after.cpu-before[name].cpu).Seconds()/span.Seconds(), name+"-%core")
	}
}

func goroutinesAt(b *testing.B, address string) (n float64) {
	b.Helper()
	reply, err := http.Get("http://" + address + "/metrics")
	rigtest.Check(b, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	rigtest.Check(b, err)
	_, value, _ := strings.Cut(string(text), "\ngo_goroutines ")
	_, err = fmt.Sscan(value, &n)
	rigtest.Check(b, err)
	return n
}

// BenchmarkMillionJobs feeds the daemon a stream in which every tenth job fails.
func BenchmarkMillionJobs(b *testing.B) {
	_, ws := bigWorkspace(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rigtest.Check(b, err)
	address := listener.Addr().String()
	listener.Close()
	for b.Loop() {
		file, err := os.Create(filepath.Join(b.TempDir(), "agent.log"))
		rigtest.Check(b, err)
		daemon := rigtest.Daemon(b, rig.SidecarOptions{Workspace: ws.Dir, Logs: []string{file.Name()}, Args: []string{"--listen", address}})
		w := bufio.NewWriter(file)
		for n := 1; n <= 1_000_000; n++ {
			if writeStreamJob(w, n); n%20_000 != 0 {
				continue
			}
			rigtest.Check(b, w.Flush())
			rigtest.Eventually(b, "the daemon to catch up", func() bool {
				time.Sleep(200 * time.Millisecond)
				var status status.Status
				out, err := daemon.Run(b.Context(), "status", "--json")
				return err == nil && json.Unmarshal([]byte(out), &status) == nil && status.Counts.Jobs["disk-full"]["unknown"] >= n/10-1
			})
			if slices.Contains([]int{100_000, 500_000, 1_000_000}, n) {
				at, now := fmt.Sprintf("-at-%dk", n/1000), footprintOf(b, daemon.PID())
				b.ReportMetric(now.residentMiB, "MiB"+at)
				b.ReportMetric(float64(now.descriptors), "fds"+at)
				b.ReportMetric(goroutinesAt(b, address), "goroutines"+at)
			}
		}
		rigtest.Check(b, daemon.Stop())
		rigtest.Check(b, file.Close())
	}
}
