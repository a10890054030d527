//go:build bench

package bench

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// trialsAnHour is the most that package judge's test allows a healthy host, on which a third of the crates are broken.
const trialsAnHour = 4

// BenchmarkTrial times a trial job of two toolchains on an idle host, as the daemon counts it. The
// peer is the smallest real job: an empty crate on one toolchain.
func BenchmarkTrial(b *testing.B) {
	_, ws := bigWorkspace(b)
	rigtest.Check(b, ws.InstallToolchains())
	engine := rigtest.Engine(b, rig.EngineOptions{Dir: rigtest.Disk(b, rig.DiskOptions{Size: 4 * rig.GiB}).Dir})
	agent, up := rigtest.Agent(b, engine, rig.AgentOptions{Workspace: ws.Dir}), rigtest.Upstream(b)
	daemon := rigtest.Daemon(b, rig.SidecarOptions{Workspace: ws.Dir, Engine: engine})
	worker := rigtest.Worker(b, rig.WorkerOptions{Workspace: ws, Upstream: up, Mode: rig.ModeCheck, Sandbox: rig.SandboxDocker, Engine: engine, Stream: agent, LikeCrater: true})
	crate := rigtest.Crate(b, up, rig.Package{Name: "empty"})
	for b.Loop() {
		const rounds = 5
		var job time.Duration
		var mean, longest float64
		for range rounds {
			// A new agent's first job is followed by a trial.
			rigtest.Check(b, agent.Replace(b.Context(), rig.AgentImage))
			began := time.Now()
			rigtest.Check(b, worker.Process(b.Context(), crate)[1].Err())
			ended := time.Now()
			job += ended.Sub(began) / 2 / rounds
			seconds := trialAfter(b, daemon, began).Seconds
			mean, longest = mean+seconds/rounds, max(longest, seconds)
		}
		b.ReportMetric(mean, "trial-s")
		b.ReportMetric(longest, "longest-trial-s")
		b.ReportMetric(job.Seconds(), "job-s")
		b.ReportMetric(100*trialsAnHour*mean/time.Hour.Seconds(), "%of-a-worker")
	}
}

func trialAfter(b *testing.B, daemon *rig.Sidecar, after time.Time) incident.Trial {
	var s status.Status
	rigtest.Eventually(b, "a trial of both toolchains", func() bool {
		time.Sleep(2 * time.Second)
		out, err := daemon.Run(b.Context(), "status", "--json")
		return err == nil && json.Unmarshal([]byte(out), &s) == nil &&
			s.LastTrial.At.After(after) && s.LastTrial.Outcome == incident.TrialPassed && len(s.LastTrial.Toolchains) == 2
	})
	return s.LastTrial
}
