package trial

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	first  = "1111111111111111111111111111111111111111"
	second = "2222222222222222222222222222222222222222"
)

// host has a real engine, the real rustup and two toolchains.
type host struct {
	*testing.T
	disk   *rig.Disk
	ws     *rig.Workspace
	engine *rig.Engine
	image  rig.Image
	client *engine.Client
	trials *Trials
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h := &host{T: t, disk: rigtest.Disk(t, rig.DiskOptions{Size: 512 * rig.MiB})}
	h.ws, h.engine = rigtest.Workspace(t, h.disk), rigtest.Engine(t, rig.EngineOptions{SmallRun: true})
	rigtest.Check(t, h.ws.InstallToolchains())
	h.image = rigtest.Pull(t, h.engine, rig.SandboxImage, 0)
	var err error
	h.client, err = engine.New(h.engine.Host)
	rigtest.Check(t, err)
	t.Cleanup(func() { h.client.Close() })
	h.trials = New(h.ws.Dir, h.client, func(context.Context) string { return "" }, nil)

	// A job shows what a sandbox is like.
	up := rigtest.Upstream(t)
	inventory := engine.NewInventory(h.client)
	worker := rigtest.Worker(t, rig.WorkerOptions{
		Workspace: h.ws, Upstream: up, Mode: rig.ModeCheck, Sandbox: rig.SandboxDockerExec, Engine: h.engine, Image: h.image.Pinned,
		OnStage: func(string, rig.Stage) {
			all, _ := inventory.List(t.Context())
			h.trials.SawInLog(h.image.Pinned) // from a log that lags
			for _, c := range all {
				h.trials.Saw(c)
			}
		},
	})
	rigtest.Check(t, worker.Run(t.Context(), rigtest.Crate(t, up, rig.Package{Name: "job"})).Err())
	return h
}

func (h *host) request() Request {
	return Request{Toolchains: []string{first, second}, Agent: process.Container{ID: "agent"}}
}

// want runs a trial, and demands that it leaves nothing.
func (h *host) want(name string, outcome incident.TrialOutcome, step incident.TrialStep, text string) {
	h.Helper()
	got := h.trials.Run(h.Context(), h.request())
	if got.Outcome != outcome || got.Step != step || !strings.Contains(got.Error+got.Note, text) {
		h.Errorf("%s: got %+v", name, got)
	}
	h.wantNothingLeft()
}

func (h *host) wantNothingLeft() {
	h.Helper()
	if left := rigtest.Docker(h, h.engine, "ps", "--all", "--quiet"); left != "" || rig.Exists(h.ws.Path(Folder)) {
		h.Errorf("the trial has left its folder, or the containers %q", left)
	}
}

// swap puts text in the place of a file, or nothing, and returns the undoing.
func (h *host) swap(path, text string) (undo func()) {
	h.Helper()
	_ = os.Rename(path, h.ws.Path("saved")) // it need not exist
	if text != "" {
		rigtest.Check(h, os.WriteFile(path, []byte(text), 0o755))
	}
	return func() {
		rigtest.Check(h, os.RemoveAll(path))
		_ = os.Rename(h.ws.Path("saved"), path)
	}
}

// cutShort is the start of an ELF file whose last table lies far beyond its end.
var cutShort = "\x7fELF\x02\x01" + strings.Repeat("\x01", 200)

func TestATrialFailsForWhatFailsEveryJob(t *testing.T) {
	h := newHost(t)
	h.want("a healthy host", incident.TrialPassed, "", "")
	toolchain := h.ws.ToolchainDir(2)
	for _, c := range []struct {
		path, text string
		step       incident.TrialStep
		says       string
	}{
		{toolchain + "/bin/cargo", "", incident.StepToolchain, "bin/cargo is missing"},
		{toolchain + "/bin/rustc", "\x00\x00\x00\x00", incident.StepToolchain, "bin/rustc is empty, zeroed"},
		{toolchain + "/lib/librustc_driver-1.so", cutShort, incident.StepToolchain, "librustc_driver-1.so is cut short"},
		{toolchain + "/bin/rustc", "#!/no/such/shell\n", incident.StepToolchain, "have changed since it last started"},
		{toolchain, "", incident.StepToolchain, second + " is gone"},
		{h.ws.Path("rustup-home/settings.toml"), "not toml", incident.StepToolchain, "settings"},
		{h.ws.Path("cargo-home/config.toml"), "not toml", incident.StepToolchain, "configuration"},
		{h.ws.Path("cargo-home/bin/rustup"), "", incident.StepToolchain, "cargo +" + first},
		{h.ws.Path("cargo-home/bin/rustc"), "", incident.StepToolchain, "cargo-home/bin/rustc is gone"},
		{h.ws.Path("cache"), "a file", incident.StepWorkspace, "not a directory"},
	} {
		undo := h.swap(c.path, c.text)
		h.want(c.path, incident.TrialFailed, c.step, c.says)
		undo()
	}
	library := toolchain + "/lib/libstd-1.so"
	for size, outcome := range []incident.TrialOutcome{incident.TrialPassed, incident.TrialFailed} {
		rigtest.Check(t, os.WriteFile(library, []byte(strings.Repeat("x", 200-100*size)), 0o644))
		if got := h.trials.Run(t.Context(), h.request()); got.Outcome != outcome {
			t.Errorf("a library that loses its end: got %+v", got)
		}
	}
	rigtest.Check(t, os.WriteFile(library, []byte(strings.Repeat("x", 200)), 0o644))
	h.want("a mended host", incident.TrialPassed, "", "")

	rigtest.Check(t, h.disk.ForbidExec())
	h.want("noexec", incident.TrialFailed, incident.StepCommand, "Permission denied")
	rigtest.Check(t, h.engine.FillRun())
	h.want("no inodes", incident.TrialFailed, incident.StepStart, "no space left")
	rigtest.Docker(t, h.engine, "rmi", "--force", h.image.ID)
	pulled := h.engine.Pulled()
	// Any docker pull on this machine, such as another test's, may be of this image.
	rigtest.Eventually(t, "no pull", func() bool { return !strings.Contains(h.trials.Run(t.Context(), h.request()).Error, "being pulled") })
	h.want("an image that no job has asked for since it went", incident.TrialSkipped, incident.StepImage, "")
	h.trials.SawInLog(h.image.Pinned)
	rigtest.Eventually(t, "no pull", func() bool { return !strings.Contains(h.trials.Run(t.Context(), h.request()).Error, "being pulled") })
	if h.want("no image", incident.TrialFailed, incident.StepImage, "nothing is pulling it"); h.engine.Pulled() != pulled {
		t.Error("the trial has pulled")
	}
}

// pretend runs a process under another program's name.
func (h *host) pretend(name string, env []string, args ...string) (stop func()) {
	path := h.TempDir() + "/" + name
	rigtest.Check(h, os.Symlink("/bin/sh", path))
	cmd := exec.Command(path, append([]string{"-c", "read x"}, args...)...)
	cmd.Env = env
	_, err := cmd.StdinPipe()
	rigtest.Check(h, errors.Join(err, cmd.Start()))
	return func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
}

func TestATrialPassesWhateverTheExperiment(t *testing.T) {
	h := newHost(t)
	toolchain := h.ws.ToolchainDir(2)
	for _, compiler := range []string{"#!/bin/sh\nkill -SEGV $$\n", "#!/bin/sh\necho error while loading shared libraries; exit 127\n"} {
		undo := h.swap(toolchain+"/bin/rustc", compiler)
		h.want("a compiler that has never started", incident.TrialPassed, "", "does not start")
		undo()
	}
	undo := h.swap(toolchain+"/bin/cargo", "#!/bin/sh\nexit 101\n")
	h.want("a cargo that crashes", incident.TrialPassed, "", "does not start")
	undo()
	rigtest.Check(t, errors.Join(h.ws.BreakCompiler(1), h.ws.BreakCompiler(2)))
	h.want("compilers that crash on every crate", incident.TrialPassed, "", "")

	rigtest.Check(t, os.WriteFile(toolchain+"/lib/rustlib/manifest-cargo", []byte("file:bin/cargo\nfile:share/man/cargo.1\n"), 0o644))
	h.want("a manual that is missing", incident.TrialPassed, "", "")

	undo = h.swap(toolchain+"/bin/rustc", "")
	stop := h.pretend("rustup-toolchain-install-master", []string{"RUSTUP_HOME=" + h.ws.Path("rustup-home")})
	h.want("an install", incident.TrialPassed, "", "rustup is running")
	stop()
	stop = h.pretend("rustup", []string{"RUSTUP_HOME=" + t.TempDir()})
	h.want("an install somewhere else", incident.TrialFailed, incident.StepToolchain, "missing")
	stop()
	undo()

	// Rustwide leaves a toolchain from CI with no cargo when it adds clippy. Rustup then uses stable's.
	stable := h.ws.Path("rustup-home/toolchains/stable-" + hostTriple(t))
	rigtest.Check(t, errors.Join(os.RemoveAll(toolchain+"/lib"), os.Remove(toolchain+"/bin/cargo"), os.Symlink(first, stable)))
	h.want("a toolchain that borrows its cargo", incident.TrialPassed, "", "")
	rigtest.Check(t, os.Remove(stable))
	h.want("one with none to borrow", incident.TrialFailed, incident.StepToolchain, "has no bin/cargo")

	h.trials.SawInLog("ghcr.io/rust-lang/being-pulled")
	stop = h.pretend("docker", nil, "pull", "ghcr.io/rust-lang/being-pulled")
	h.want("a pull", incident.TrialSkipped, incident.StepImage, "being pulled")
	stop()
	h.engine.Stop()
	if got := h.trials.Run(t.Context(), h.request()); got.Outcome != incident.TrialSkipped {
		t.Errorf("with Docker down: %+v", got)
	}
}

func hostTriple(t *testing.T) string {
	out, err := exec.CommandContext(t.Context(), "rustc", "-vV").Output()
	rigtest.Check(t, err)
	_, rest, _ := strings.Cut(string(out), "host: ")
	return strings.Fields(rest)[0]
}

func TestTrialsTakeTurnsAndWhatACrashLeavesIsSwept(t *testing.T) {
	h := newHost(t)
	other := New(h.ws.Dir, h.client, nil, h.trials.Remembered())
	var both sync.WaitGroup
	for _, trials := range []*Trials{h.trials, other} {
		both.Go(func() {
			if got := trials.Run(t.Context(), h.request()); got.Outcome != incident.TrialPassed || len(got.Toolchains) != 2 {
				t.Errorf("got %+v", got)
			}
		})
	}
	both.Wait()

	like := h.trials.memo.get().Sandbox
	rigtest.Check(t, errors.Join(h.trials.writeWorkspace(), h.trials.sandbox.Create(t.Context(), like.Image, h.trials.mounts(like), like.Limits, time.Minute)))
	id := rigtest.Docker(t, h.engine, "ps", "--all", "--quiet")
	const format = "{{.HostConfig.Memory}} {{.HostConfig.NetworkMode}}{{range .Mounts}}{{if .RW}} {{.Source}}{{end}}{{end}}"
	if got := rigtest.Docker(t, h.engine, "inspect", "--format", format, id); got != "268435456 none "+h.ws.Path(Folder, "target") {
		t.Errorf("its limit, network and writable mounts are %s", got)
	}
	other.Listen(t.Context(), engine.Event{Kind: engine.Connected}, engine.Details{})
	h.wantNothingLeft()

	// One that has started goes even if no daemon comes back.
	rigtest.Check(t, errors.Join(h.trials.sandbox.Create(t.Context(), like.Image, nil, like.Limits, time.Second), h.trials.sandbox.Start(t.Context())))
	rigtest.Eventually(t, "the sandbox to go", func() bool { return rigtest.Docker(t, h.engine, "ps", "--all", "--quiet") == "" })
}

func TestAFailureBeforeTheFirstSandboxWasSeenDoesNotCount(t *testing.T) {
	h := newHost(t)
	seen := h.trials.memo.get().Sandbox
	// The rig's toolchains need mounts that only a job's sandbox shows.
	h.trials = New(h.ws.Dir, h.client, func(context.Context) string {
		h.trials.memo.update(func(f *facts) { f.Sandbox = seen })
		return h.image.Pinned
	}, nil)
	h.want("a guess", incident.TrialSkipped, incident.StepToolchain, "")
	h.want("the next", incident.TrialPassed, "", "")
}
