package rig

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Sandbox is how a Worker confines `cargo … --frozen`.
type Sandbox int

const (
	// SandboxNamespace makes cargo-home read-only in a mount namespace, with no
	// network. It needs root, and is much cheaper than Docker.
	SandboxNamespace Sandbox = iota
	// SandboxDocker makes one container for each command, like older rustwide.
	SandboxDocker
	// SandboxDockerExec keeps one `sleep infinity` container for the attempt and
	// runs each command with exec, like newer rustwide.
	SandboxDockerExec
	// SandboxNone needs no rights. Cargo then takes its own locks, which a
	// sandboxed one cannot.
	SandboxNone
)

// Where a sandbox sees the workspace.
const (
	boxSource     = "/opt/rustwide/workdir"
	boxTarget     = "/opt/rustwide/target"
	boxCargoHome  = "/opt/rustwide/cargo-home"
	boxRustupHome = "/opt/rustwide/rustup-home"
	boxCargo      = boxCargoHome + "/bin/cargo"
)

// readOnlyScript runs a command with the folder $0 read-only.
const readOnlyScript = `mount --no-mtab --bind -o ro "$0" "$0" && exec "$@"`

func confine(cmd *exec.Cmd) {
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS | syscall.CLONE_NEWNET
}

// prepareSandbox checks that the chosen kind can work, and fills in Image.
func (o *WorkerOptions) prepareSandbox(ctx context.Context) error {
	switch {
	case o.Sandbox == SandboxNone:
		return nil
	case o.Sandbox == SandboxNamespace:
		cmd := groupCommand(ctx, "sh", "-c", readOnlyScript, o.Workspace.CargoHome(), "true")
		confine(cmd)
		if _, err := output(cmd); err != nil {
			return fmt.Errorf("%w: cannot make a mount namespace: %w", ErrUnavailable, err)
		}
		return nil
	case o.Engine == nil:
		return errors.New("a Docker sandbox needs an engine")
	case o.Image != "":
		return nil
	}
	image, err := o.Engine.Pull(ctx, ImageOptions{Name: SandboxImage})
	o.Image = image.Pinned
	return err
}

type step struct {
	stage Stage
	args  []string
	// env is added to buildEnv.
	env []string
}

const asJSON = "--message-format=json"

var (
	buildStep = step{stage: StageBuild, args: []string{"build", "--frozen", asJSON}}
	testStep  = step{stage: StageTest, args: []string{"test", "--frozen"}}
	docStep   = step{stage: StageBuild, args: []string{"doc", "--frozen", "--no-deps", "--document-private-items", asJSON}}
	// docsRSStep documents a library as docs.rs would.
	docsRSStep = step{stage: StageBuild, env: []string{"RUSTC_BOOTSTRAP=1"}, args: []string{
		"rustdoc", "--lib", "-Zrustdoc-map", "--config",
		`build.rustdocflags=["--cfg", "docsrs", "-Z", "unstable-options", "--document-private-items"]`, "--frozen", asJSON,
	}}
)

// steps are the fewest commands that do the mode's work.
func (m Mode) steps() []step {
	switch m {
	case ModeCheck:
		return []step{{stage: StageBuild, args: []string{"check", "--frozen", "--all", asJSON}}}
	case ModeTest:
		return []step{buildStep, testStep}
	case ModeRustdoc:
		return []step{docStep}
	default:
		return []step{buildStep}
	}
}

// craterSteps are all of the commands that crater runs.
func (m Mode) craterSteps() []step {
	packages := step{stage: StagePackages, args: []string{"metadata", "--no-deps", "--format-version=1"}}
	buildTests := step{stage: StageBuild, args: []string{"test", "--frozen", "--no-run", asJSON}}
	switch m {
	case ModeCheck:
		return []step{packages, {stage: StageBuild, args: []string{"check", "--frozen", "--all", "--all-targets", asJSON}}}
	case ModeTest:
		return []step{packages, buildStep, buildTests, testStep}
	case ModeRustdoc:
		return []step{packages, docStep, docsRSStep}
	default:
		return []step{packages, buildStep, buildTests}
	}
}

// command is how the step is logged: crater reads the list of packages, searches the
// output of the commands that print JSON messages, and only passes on that of tests.
func (s step) command() command {
	return command{stage: s.stage, quiet: s.stage == StagePackages, captured: s.stage == StagePackages, searched: slices.Contains(s.args, asJSON)}
}

// buildEnv is crater's, but for debug information, which only costs time here.
var buildEnv = []string{"CARGO_INCREMENTAL=0", "CARGO_PROFILE_DEV_DEBUG=false", "RUSTFLAGS=--cap-lints=warn"}

func (j *job) inSandbox(ctx context.Context) *failure {
	j.oom = false
	switch j.Sandbox {
	case SandboxDocker:
		return j.eachStep(ctx, func(s step) *failure { return j.inNewContainer(ctx, s) })
	case SandboxDockerExec:
		return j.inOneContainer(ctx)
	default:
		return j.eachStep(ctx, func(s step) *failure { return j.onHost(ctx, s) })
	}
}

func (j *job) eachStep(ctx context.Context, run func(step) *failure) *failure {
	steps := j.Mode.steps()
	if j.LikeCrater {
		steps = j.Mode.craterSteps()
	}
	for _, s := range steps {
		j.enter(s.stage)
		f := run(s)
		if j.Mode == ModeRustdoc && s.stage == StageBuild {
			f = j.removeDocs(ctx, f)
		}
		if f != nil {
			return f
		}
	}
	return nil
}

// removeDocs follows a command that ended in f. As in crater, a failure to remove target/doc,
// even because it is not there, replaces the command's result with one that has no reason.
func (j *job) removeDocs(ctx context.Context, f *failure) *failure {
	if err := removeStrictly(ctx, j.target+"/doc", true); err != nil {
		j.oom = false
		return fail(StageBuild, err)
	}
	return f
}

func (j *job) onHost(ctx context.Context, s step) *failure {
	line := j.cargoLine(j.Workspace.Path("cargo-home/bin/cargo"), s.args)
	cmd := groupCommand(ctx, line[0], line[1:]...)
	if j.Sandbox == SandboxNamespace {
		cmd = groupCommand(ctx, "sh", append([]string{"-c", readOnlyScript, j.Workspace.CargoHome()}, line...)...)
		confine(cmd)
	}
	cmd.Dir = j.source
	cmd.Env = slices.Concat(j.Workspace.CargoEnv(), buildEnv, s.env, []string{"CARGO_TARGET_DIR=" + j.target})
	c := s.command()
	c.cmd, c.shown = cmd, line
	c.paths = strings.NewReplacer(j.source, boxSource, j.target, boxTarget, j.Workspace.CargoHome(), boxCargoHome)
	_, f := j.run(c)
	return f
}

func (j *job) docker(ctx context.Context, c command, args ...string) (string, *failure) {
	c.cmd = j.Engine.Command(ctx, args...)
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// Only rustup's proxy takes a toolchain, so the real cargo is not given it.
	if at := slices.Index(c.cmd.Args, boxCargo); j.LikeCrater && at >= 0 && !j.Workspace.hasRustup {
		c.shown = slices.Insert(slices.Clone(c.cmd.Args), at+1, "+"+j.toolchainID())
	}
	return j.run(c)
}

// create makes a container with rustwide's mounts, and the host's compiler and
// linker in place of those a real image has.
func (j *job) create(ctx context.Context, flags, line []string) (string, *failure) {
	mounts := []string{
		j.source + ":" + boxSource + ":ro", j.target + ":" + boxTarget + ":rw",
		j.Workspace.CargoHome() + ":" + boxCargoHome + ":ro", j.Workspace.Path("rustup-home") + ":" + boxRustupHome + ":ro",
	}
	if j.LikeCrater {
		mounts[0], mounts[1] = mounts[1], mounts[0]
		for i := range mounts {
			mounts[i] += ",Z"
		}
	}
	mounts = append(mounts, j.tools.mounts()...)
	args := []string{"create"}
	for _, m := range mounts {
		args = append(args, "-v", m)
	}
	network := "none"
	if j.ShareNetwork {
		network = "host"
	}
	args = append(args, "-m", strconv.FormatInt(j.MemoryLimit, 10), "--network", network)
	id, f := j.docker(ctx, command{stage: StageSandbox, captured: true}, slices.Concat(args, flags, []string{j.Image}, line)...)
	if f != nil && j.LikeCrater {
		f.reason, f.chain = reasonDocker, []string{f.chain[0], f.chain[0]}
	}
	return id, f.prefixed("sandbox container could not be created: ")
}

func (j *job) commandFlags(s step) []string {
	var flags []string
	for _, v := range slices.Concat(buildEnv, s.env, j.Workspace.compilerEnv(), []string{
		"SOURCE_DIR=" + boxSource, "CARGO_TARGET_DIR=" + boxTarget, "CARGO_HOME=" + boxCargoHome,
		"RUSTUP_HOME=" + boxRustupHome,
	}) {
		flags = append(flags, "-e", v)
	}
	if j.crate.only > 0 && j.toolchain == toolchains[j.crate.only-1] {
		flags = append(flags, "-e", chosenToolchain+"=1")
	}
	return append(flags, "-w", boxSource, "--user", "0:0")
}

func (j *job) inNewContainer(ctx context.Context, s step) *failure {
	id, f := j.create(ctx, j.commandFlags(s), j.cargoLine(boxCargo, s.args))
	if f != nil {
		if j.LikeCrater {
			// Making the container is part of the command, and fails it.
			f.stage = s.stage
		}
		return f
	}
	_, f = j.docker(ctx, s.command(), "start", "-a", id)
	return j.remove(ctx, id, j.inspect(ctx, id, f))
}

func (j *job) inOneContainer(ctx context.Context) *failure {
	id, f := j.create(ctx, nil, []string{"sleep", "infinity"})
	if f != nil {
		return f
	}
	if _, f := j.docker(ctx, command{stage: StageSandbox, quiet: true}, "start", id); f != nil {
		return j.remove(ctx, id, f)
	}
	if j.LikeCrater {
		if f := j.inspect(ctx, id, nil); f != nil {
			return j.remove(ctx, id, f)
		}
	}
	return j.remove(ctx, id, j.eachStep(ctx, func(s step) *failure {
		_, f := j.docker(ctx, s.command(), slices.Concat([]string{"exec"}, j.commandFlags(s), []string{id}, j.cargoLine(boxCargo, s.args))...)
		return j.inspect(ctx, id, f)
	}))
}

// inspect looks for an OOM kill after a command that ended in f.
func (j *job) inspect(ctx context.Context, id string, f *failure) *failure {
	c := command{stage: StageSandbox, quiet: true, captured: true}
	if j.LikeCrater {
		c.shown = []string{"docker", "inspect", id}
	}
	killed, inspectFailure := j.docker(ctx, c, "inspect", "--format", "{{.State.OOMKilled}}", id)
	if f == nil {
		return inspectFailure
	}
	j.oom = killed == "true"
	return f
}

// remove deletes a container whose commands ended in f. As in rustwide, a
// failure to do so leaks the container and fails the attempt.
func (j *job) remove(ctx context.Context, id string, f *failure) *failure {
	if j.Agent != nil && j.Agent.Await() != nil {
		return f // an agent that has ended removes nothing
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, removeFailure := j.docker(ctx, command{stage: StageSandbox}, "rm", "-f", id)
	if removeFailure == nil {
		return f
	}
	j.log.record("ERROR", fromCmd+"::sandbox", fmt.Sprintf("docker rm failed, leaked sandbox container %s:\n%s", id, removeFailure))
	if f.isError() {
		return f
	}
	return removeFailure
}
