//go:build vm

package guest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// style is how rustwide runs a job's commands.
type style string

const (
	containerPerCommand style = "ContainerPerCommand"
	execInOneContainer  style = "ExecInOneContainer"
)

var styles = []style{containerPerCommand, execInOneContainer}

const (
	sandboxTarget = "/opt/rustwide/target"
	// productionLimit is a sandbox's memory on crater's hosts, and more than the guest has.
	productionLimit = 1536 * rig.MiB
	// The arguments of crater's commands.
	buildArgs, testArgs = "check --frozen --message-format=json", "test --frozen"
)

// job runs a shell script where rustwide would run cargo, and logs what rustwide would.
type job struct {
	crate, slot, source, target, image, args string
	style                                    style
	memoryLimit                              int64
	// sandbox is set by create, and command by start.
	sandbox string
	command *exec.Cmd
	stderr  rig.Buffer
}

func (h host) newJob(t *testing.T, worker int, name string, s style, memoryLimit int64) *job {
	t.Helper()
	j := &job{crate: name + "-1.0.0", slot: fmt.Sprintf("worker-%d-tc1", worker), image: cmp.Or(h.pin, rig.SandboxImage), args: buildArgs, style: s, memoryLimit: memoryLimit}
	// One line may join an entry that a full disk tore, and the first after that gap is not trusted.
	logLines(t, "crater::agent", "requesting a crate", "requesting a crate")
	logLines(t, "crater::runner::worker", fmt.Sprintf("worker-%d processing crate %s", worker, j.crate), "running task: check stable of crate "+j.crate)
	logLines(t, "crater::runner::test", "checking "+j.crate+" against stable for pr-1")
	logLines(t, "rustwide::crates::registry", fmt.Sprintf("extracting crate %s 1.0.0 into /workspace/builds/%s/source", name, j.slot))
	var err error
	j.source, err = h.workspace.PlantSource(j.slot)
	rigtest.Check(t, err)
	j.target = filepath.Join(filepath.Dir(j.source), "target")
	rigtest.Check(t, os.MkdirAll(j.target, 0o755))
	return j
}

// loggedDocker logs a command of Docker's client, and returns it.
func loggedDocker(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	words := `"docker"`
	for _, arg := range args {
		words += " " + strconv.Quote(arg)
	}
	logLines(t, "rustwide::cmd", "running `Command { std: "+words+", kill_on_drop: false }`")
	return exec.CommandContext(t.Context(), "docker", args...)
}

func runLogged(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, "docker", loggedDocker(t, args...).Args[1:]...)
}

func (j *job) create(t *testing.T, command ...string) {
	t.Helper()
	j.sandbox = runLogged(t, append([]string{
		"create", "-v", j.target + ":" + sandboxTarget + ":rw,Z", "-v", j.source + ":/opt/rustwide/workdir:ro,Z",
		"-m", strconv.FormatInt(j.memoryLimit, 10), "--network", "none", j.image,
	}, command...)...)
	logLines(t, "rustwide::cmd", "[stdout] "+j.sandbox)
}

// start makes the sandbox, and starts the script in it.
func (j *job) start(t *testing.T, script string) *job {
	t.Helper()
	rigtest.Check(t, os.WriteFile(filepath.Join(j.source, "cargo"), []byte("#!/bin/sh -e\n"+script), 0o755))
	command := strings.Fields("/opt/rustwide/workdir/cargo +stable " + j.args)
	if j.style == containerPerCommand {
		j.create(t, command...)
		j.command = loggedDocker(t, "start", "-a", j.sandbox)
	} else {
		j.create(t, "sleep", "infinity")
		runLogged(t, "start", j.sandbox)
		j.command = loggedDocker(t, append([]string{"exec", j.sandbox}, command...)...)
	}
	j.command.Stderr = &j.stderr
	rigtest.Check(t, j.command.Start())
	return j
}

// wait logs the script's output once it has ended, and returns how it did.
func (j *job) wait(t *testing.T) error {
	t.Helper()
	timer := time.AfterFunc(patience, func() { _ = j.command.Process.Kill() })
	err := j.command.Wait()
	if !timer.Stop() {
		t.Fatalf("gave up waiting for %s to end", j.crate)
	}
	for line := range strings.Lines(j.stderr.String()) {
		logLines(t, "rustwide::cmd", "[stderr] "+strings.TrimSuffix(line, "\n"))
	}
	loggedDocker(t, "inspect", j.sandbox)
	return err
}

// remove ends the attempt, as rustwide also does at a time-out.
func (j *job) remove(t *testing.T) {
	t.Helper()
	logLines(t, "rustwide::cmd", "[stdout] "+runLogged(t, "rm", "-f", j.sandbox))
	rigtest.Check(t, os.RemoveAll(j.source))
}

// signal lets a script go on that waits in awaitSignal.
func (j *job) signal(t *testing.T) {
	t.Helper()
	rigtest.Check(t, os.WriteFile(filepath.Join(j.target, "go"), nil, 0o644))
}

const awaitSignal = "until rm " + sandboxTarget + "/go 2>/dev/null; do sleep 1; done\n"
