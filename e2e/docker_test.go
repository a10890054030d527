package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// dockerHost adds a private engine on a disk of its own.
type dockerHost struct {
	host
	boot   *rig.Disk
	engine *rig.Engine
}

func newDockerHost(t *testing.T) dockerHost {
	t.Helper()
	h := dockerHost{host: newHost(t), boot: rigtest.Disk(t, rig.DiskOptions{Size: 192 * rig.MiB})}
	h.engine = rigtest.Engine(t, rig.EngineOptions{Dir: h.boot.Dir, LiveRestore: true})
	return h
}

func (h dockerHost) startAgent(t *testing.T) *rig.Agent {
	t.Helper()
	return rigtest.Agent(t, h.engine, rig.AgentOptions{Workspace: h.ws.Dir})
}

// sidecar follows the agent's container, which is the default.
func (h dockerHost) sidecar(t *testing.T) *rig.Sidecar {
	t.Helper()
	return rigtest.Sidecar(t, rig.SidecarOptions{Workspace: h.ws.Dir, Engine: h.engine, Webhook: h.hook.URL, Config: "[docker]\nmin_age = \"0s\"\n"})
}

func (h dockerHost) daemon(t *testing.T) *rig.Sidecar {
	t.Helper()
	s := h.sidecar(t)
	rigtest.Check(t, s.Start(t.Context()))
	awaitReserves(t, s)
	return s
}

func TestOldImagesGoAndNoCheckoutIsTouched(t *testing.T) {
	h := newDockerHost(t)
	cold := h.plantCold(t)
	old := []rig.Image{rigtest.Pull(t, h.engine, rig.SandboxImage, 20*rig.MiB), rigtest.Pull(t, h.engine, rig.SandboxImage, 20*rig.MiB)}
	needed := []rig.Image{rigtest.Pull(t, h.engine, rig.SandboxImage, rig.MiB), rigtest.Import(t, h.engine, "stranger:1", rig.MiB)}
	h.startAgent(t)
	daemon := h.daemon(t)
	rigtest.Check(t, h.boot.FillTo(0.87))

	in := awaitRecord(t, daemon, "the prune", resolved)
	has := func(image rig.Image) bool { return h.engine.HasImage(t.Context(), image.ID) }
	after, err := h.boot.Usage()
	rigtest.Check(t, err)
	if strings.Contains(rigtest.Docker(t, h.engine, "info", "--format", "{{.DriverStatus}}"), "io.containerd.snapshotter") {
		old = old[:1] // that store holds an image twice, so one is enough
	}
	if left := slices.ContainsFunc(old, has); left || after.Share() > 0.70 || in.Area != "docker" || len(in.Largest) == 0 {
		t.Errorf("the disk is %.2f full, an old image is there: %t, and the incident is %+v", after.Share(), left, in)
	}
	if !has(needed[0]) || !has(needed[1]) || !allPresent(cold) {
		t.Errorf("the newest image is there: %t; the stranger's: %t; every checkout: %t", has(needed[0]), has(needed[1]), allPresent(cold))
	}
	wantText(t, run(t, daemon, "doctor"), "it never rotates", "Fix: Start the agent with --log-opt")
}

func TestDockersFullDiskIsRescued(t *testing.T) {
	for cause, clutter := range map[string]func(*testing.T, dockerHost) *rig.Agent{
		"images": func(t *testing.T, h dockerHost) *rig.Agent {
			for range 3 {
				rigtest.Pull(t, h.engine, rig.SandboxImage, 22*rig.MiB)
			}
			rigtest.Pull(t, h.engine, rig.SandboxImage, rig.MiB)
			return h.startAgent(t)
		},
		"the agent's log": func(t *testing.T, h dockerHost) *rig.Agent {
			a := h.startAgent(t)
			rigtest.Check(t, a.Chatter(50*rig.MiB))
			return a
		},
		"leaked sandboxes": func(t *testing.T, h dockerHost) *rig.Agent {
			source, err := h.ws.PlantSource("worker-0-tc1")
			rigtest.Check(t, err)
			image, a := rigtest.Pull(t, h.engine, rig.SandboxImage, rig.MiB), h.startAgent(t)
			id := rigtest.Docker(t, h.engine, "run", "-d", "--network", "none", "-v", source+":/opt/rustwide/workdir:ro", image.Pinned, "sleep", "infinity")
			rigtest.Docker(t, h.engine, "exec", id, "dd", "if=/dev/zero", "of=/junk", "bs=1M", "count=70")
			time.Sleep(5 * time.Second) // no younger sandbox of a running agent is ever removed
			return a
		},
	} {
		t.Run(cause, func(t *testing.T) {
			h := newDockerHost(t)
			crater, tool := clutter(t, h), rigtest.Import(t, h.engine, "tool:1", 1)
			create := func() error {
				_, err := h.engine.Docker(t.Context(), "create", tool.ID, "true")
				return err
			}
			daemon := h.daemon(t)
			// Without a position the next start would read the log's end again, and a trim spares that.
			awaitStatus(t, daemon, "the log's position to be stored", func(s status.Status) bool {
				return s.At.Sub(s.StartedAt) > 2*time.Second && s.Ledger.Backlog == 0
			})
			daemon.Kill()
			rigtest.Check(t, h.boot.Fill())
			if create() == nil {
				t.Fatal("docker create works on the full disk")
			}
			began := time.Now()
			rigtest.Check(t, daemon.Start(t.Context()))
			if cause == "leaked sandboxes" { // only after its start, at which the daemon would remove it with no prune
				time.Sleep(time.Second)
				rigtest.Check(t, os.RemoveAll(h.ws.Path("builds/worker-0-tc1/source")))
			}
			rigtest.Eventually(t, "room", func() bool { return rigtest.Usage(t, h.boot).Share() < 0.7 && create() == nil })
			t.Logf("the disk was at its low mark, and docker create worked, %s after the daemon's start", time.Since(began).Round(time.Millisecond))

			in := awaitAlert(t, h.hook, "the resolution", resolved)
			awaitRecord(t, daemon, "the lost lines", func(in incident.Incident) bool { return in.Cause == "blind" })
			if in.Cause != "disk-full" || in.Area != "docker" || in.Verdict != "confirmed" || !h.engine.HasContainer(t.Context(), crater.ID()) {
				t.Errorf("got %+v", in)
			}
			done := map[string]string{"images": " × image", "the agent's log": "trimmed 1 × container-log", "leaked sandboxes": "removed 1 × sandbox"}
			wantText(t, describe.Text(in), done[cause], h.boot.FillerDir())
			wantLargestToFit(t, in, h.boot)
			wantNoToken(t, h, daemon, crater.Token)
		})
	}
}

func wantNoToken(t *testing.T, h dockerHost, daemon *rig.Sidecar, token string) {
	t.Helper()
	said := daemon.Output()
	for _, command := range []string{"status", "incidents", "doctor", "config", "prune"} {
		out, err := daemon.Run(t.Context(), command, "--json")
		said += fmt.Sprint(out, err)
	}
	for _, request := range h.hook.Requests() {
		said += string(request.Body)
	}
	if strings.Contains(said, token) {
		t.Error("the agent's token was printed or sent")
	}
	for _, top := range []string{daemon.StateDir, h.ws.Path(".crater-sidecar")} {
		rigtest.Check(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			if stored, _ := os.ReadFile(path); bytes.Contains(stored, []byte(token)) {
				t.Errorf("the agent's token is stored in %s", path)
			}
			return err
		}))
	}
}

func TestWorkspaceIsProtectedWhileDockerIsAway(t *testing.T) {
	for name, away := range map[string]func(*testing.T, *rig.Engine) (back func() error){
		"stopped": func(t *testing.T, e *rig.Engine) func() error {
			e.Stop()
			return func() error { return e.Start(t.Context()) }
		},
		"frozen": func(t *testing.T, e *rig.Engine) func() error {
			rigtest.Check(t, e.Freeze())
			return e.Thaw
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newDockerHost(t)
			h.plantCold(t)
			crater, daemon := h.startAgent(t), h.daemon(t)
			back := away(t, h.engine)
			rigtest.Check(t, h.disk.FillTo(0.85))
			h.awaitShare(t, lowMark)
			outage := awaitAlert(t, h.hook, "the outage", func(in incident.Incident) bool { return in.Cause == "docker" })

			rigtest.Check(t, back())
			if end := awaitAlert(t, h.hook, "its end", resolved); end.ID != outage.ID {
				t.Errorf("%s was resolved, not %s", end.ID, outage.ID)
			}
			rigtest.Check(t, crater.Log(rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-3 processing crate again-1.0.0")))
			awaitStatus(t, daemon, "the log to be followed again", func(s status.Status) bool { return len(s.Workers) == 1 && s.Engines[0].State == "ok" })
		})
	}
}

func TestSandboxLimitIsRecordedAndPagesNobody(t *testing.T) {
	for name, sandbox := range map[string]rig.Sandbox{"a container a command": rig.SandboxDocker, "exec": rig.SandboxDockerExec} {
		t.Run(name, func(t *testing.T) {
			h, up := newDockerHost(t), rigtest.Upstream(t)
			crater, daemon := h.startAgent(t), h.daemon(t)
			worker := rigtest.Worker(t, rig.WorkerOptions{
				Workspace: h.ws, Upstream: up, Mode: rig.ModeCheck, Sandbox: sandbox, Engine: h.engine, Stream: crater, MemoryLimit: 160 * rig.MiB,
			})
			// With a second worker busy, the killed compiler's lines could be either's.
			rigtest.Check(t, crater.Log(
				rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-5 processing crate bystander-1.0.0"),
				rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "running task: check beta of crate bystander-1.0.0"),
			))
			if worker.Process(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "hog", Flaw: rig.MemoryHog}))[0].OK() {
				t.Fatal("the job stayed within its limit")
			}
			in := awaitRecord(t, daemon, "the job", func(in incident.Incident) bool { return in.JobCount > 0 && resolved(in) })
			job := in.Jobs[0]
			if in.Blame != "sandbox-limit" || in.Verdict != "confirmed" || job.Crate != "hog-1.0.0" || job.LimitBytes != 160*rig.MiB || job.Victim == "" {
				t.Errorf("got %+v", in)
			}
			if list := run(t, daemon, "retry-list"); list != "" || in.ActionCount > 0 || len(h.hook.Requests()) > 0 {
				t.Errorf("the retry list is %q, with %d actions and %d alerts", list, in.ActionCount, len(h.hook.Requests()))
			}
		})
	}
}

func TestEveryFailedJobIsRecordedOnceAcrossKills(t *testing.T) {
	const rounds, workers = 30, 8
	h := newDockerHost(t)
	crater, daemon := h.startAgent(t), h.daemon(t)
	var want []string
	for round := range rounds {
		var steps [4][]string
		for w := range workers {
			crate := fmt.Sprintf("r%dw%d-1.0.0", round, w)
			say := func(step int, level, module, text string) {
				steps[step] = append(steps[step], rig.StreamLine(time.Now(), level, module, text))
			}
			say(0, "INFO", "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s", w, crate))
			say(1, "INFO", "crater::runner::worker", "running task: check beta of crate "+crate)
			say(1, "INFO", "crater::runner::test", "checking "+crate+" against beta for pr-1")
			say(2, "INFO", "rustwide::cmd", "[stderr]     Checking serde v1.0.0")
			if (round+w)%3 == 0 {
				say(2, "INFO", "rustwide::cmd", fmt.Sprintf("[stderr] error: failed to write /workspace/builds/worker-%d-tc1/source/Cargo.lock: No space left on device (os error 28)", w))
				say(3, "ERROR", "crater::runner::worker", "task check beta of crate "+crate+" failed")
				want = append(want, crate)
			}
		}
		for step, lines := range steps {
			rigtest.Check(t, crater.Log(lines...))
			switch time.Sleep(50 * time.Millisecond); {
			case round%10 == 4 && step == round/10+1:
				daemon.Kill()
			case round%10 == 6 && step == 0:
				rigtest.Check(t, daemon.Start(t.Context()))
			}
		}
	}
	var got []string
	recorded := func() bool {
		got = nil
		for _, in := range incidents(t, daemon) {
			for _, job := range in.Jobs {
				got = append(got, job.Crate)
			}
		}
		return len(got) >= len(want)
	}
	rigtest.Eventually(t, "every job", recorded)
	rigtest.Check(t, daemon.Restart(t.Context()))
	awaitStatus(t, daemon, "the log to be read again", func(s status.Status) bool { return len(s.Workers) == workers && s.At.Sub(s.StartedAt) > 3*time.Second })
	recorded()
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("recorded %v, want %v", got, want)
	}
}
