package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// Mode is what a Worker does with a crate.
type Mode int

const (
	// ModeBuild runs `cargo build`. It needs no linker.
	ModeBuild Mode = iota
	// ModeCheck runs `cargo check`, and is the cheapest.
	ModeCheck
	// ModeTest runs `cargo build`, then `cargo test`. It needs cc.
	ModeTest
	// ModeRustdoc runs `cargo doc`, and then removes target/doc.
	ModeRustdoc
)

// Stage is a step of a job.
type Stage string

// The stages, in order.
const (
	StageDownload Stage = "download" // the crate under test, into cache/
	StageCopy     Stage = "copy"     // from cache/ to source
	StageMetadata Stage = "metadata"
	StageLockfile Stage = "lockfile"
	StageFetch    Stage = "fetch"
	StageSandbox  Stage = "sandbox"  // making the target, or making, reading or removing the container
	StagePackages Stage = "packages" // `cargo metadata` in the sandbox, only with LikeCrater
	StageBuild    Stage = "build"
	StageTest     Stage = "test"
	StageCleanup  Stage = "cleanup" // removing source
)

// WorkerOptions describes a Worker. Workspace and Upstream are required, and
// all workers of a workspace must share one Upstream.
type WorkerOptions struct {
	Workspace *Workspace
	Upstream  *Upstream
	// ID is the N in worker-N.
	ID      int
	Mode    Mode
	Sandbox Sandbox

	// Engine is required by the Docker sandboxes.
	Engine *Engine
	// Image is their image, usually a Pinned name. By default NewWorker pulls a
	// new SandboxImage.
	Image string
	// MemoryLimit is theirs too. It defaults to 256 MiB.
	MemoryLimit int64
	// ShareNetwork puts them in the engine's network namespace, which leads
	// nowhere either, and saves a third of a container's cost in CPU.
	ShareNetwork bool

	// JobLog, if set, gets the lines of each job's log as they come.
	JobLog io.Writer
	// Stream, if set, gets the agent's stream, one Write a record. Workers can
	// share an Agent, a Buffer or an *os.File.
	Stream io.Writer
	// RetryPause is the wait before downloading again onto a full disk. Crater
	// waits 3 s, up to 14 times. With zero there is no retry.
	RetryPause time.Duration
	// BetweenCrates, if set, is called where crater's worker waits for a purge.
	BetweenCrates func()
	// OnStage, if set, is called as a job enters StageCopy, StageSandbox,
	// StageBuild, StageTest and StageCleanup. build is like worker-0-tc1.
	OnStage func(build string, stage Stage)

	// LikeCrater follows crater's runner more closely, at the cost of a sandboxed
	// `cargo metadata` in each attempt and of cargo's own retries. Commands and
	// error chains are logged as crater logs them, and an error has a command's
	// stderr only where rustwide keeps it.
	LikeCrater bool
	// Timeouts limit each command. With the zero value there are none.
	Timeouts Timeouts
	// Agent, if set, is where cargo and git run when they are not in a sandbox.
	// It must have Tools and this Workspace.
	Agent *Agent
}

// Result is what really happened to a job.
type Result struct {
	Crate Crate
	// Worker is the build folder's name, like worker-0-tc1.
	Worker    string
	Toolchain string
	// Failed is the stage at which the last attempt failed, or empty.
	Failed Stage
	// ExitCode is that of the command that failed, or -1 if no command did.
	ExitCode int
	// OOM is set when Docker reported that the sandbox ran out of memory.
	OOM      bool
	Attempts int
	// Waited is about how long cargo was blocked on its file locks.
	Waited time.Duration
	// Ended is when the job had its result.
	Ended time.Time
	// Recorded is the result that crater would send to its server.
	Recorded Recorded
	// Output is the job's log, as crater publishes it.
	Output string
}

// OK reports whether the job passed.
func (r Result) OK() bool { return r.Failed == "" }

// Err is nil for a job that passed, and otherwise carries its log.
func (r Result) Err() error {
	if r.OK() {
		return nil
	}
	return fmt.Errorf("%s failed at %s on %s, exit code %d:\n%s", r.Crate, r.Failed, r.Worker, r.ExitCode, r.Output)
}

// Worker takes crates through rustwide's steps with the real cargo. As in
// crater, a failed build or test is a result and removes the source, while any
// other failure is an error and leaves it behind. A Worker does one job at a
// time, and holds nothing between calls.
type Worker struct {
	// Name is worker-N.
	Name string

	options  WorkerOptions
	tools    toolchain
	prepared *job
}

const (
	experiment       = "pr-100000"
	taskAttempts     = 5
	downloadAttempts = 15
)

// toolchains are the names in the log. Both are the host's Rust.
var toolchains = [2]string{
	"master#1111111111111111111111111111111111111111",
	"try#2222222222222222222222222222222222222222",
}

const cargoConfig = `[source.crates-io]
replace-with = "rig"
[source.rig]
registry = "sparse+%s/index/"
`

// configuring orders the workers' writes to a shared cargo-home.
var configuring sync.Mutex

// NewWorker points the workspace's cargo at the upstream, which takes a little
// disk space the first time.
func NewWorker(ctx context.Context, o WorkerOptions) (*Worker, error) {
	if o.Workspace == nil || o.Upstream == nil {
		return nil, errors.New("a worker needs a workspace and an upstream")
	}
	if a := o.Agent; a != nil && (!a.options.Tools || a.options.Workspace != o.Workspace.Dir) {
		return nil, errors.New("a worker's agent needs the tools and the same workspace")
	}
	tools, err := hostToolchain()
	if o.Mode == ModeTest {
		err = errors.Join(err, Need("cc"))
	}
	if err != nil {
		return nil, err
	}
	if err := o.prepareSandbox(ctx); err != nil {
		return nil, err
	}
	configuring.Lock()
	defer configuring.Unlock()
	path, config := o.Workspace.Path("cargo-home/config.toml"), fmt.Sprintf(cargoConfig, o.Upstream.URL)
	if old, _ := os.ReadFile(path); string(old) != config {
		if err := writeText(path, config); err != nil {
			return nil, err
		}
	}
	if err := os.Symlink(tools.cargo, o.Workspace.Path("cargo-home/bin/cargo")); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	o.MemoryLimit = cmp.Or(o.MemoryLimit, 256*MiB)
	return &Worker{Name: fmt.Sprintf("worker-%d", o.ID), options: o, tools: tools}, nil
}

// SourceDir is the source folder that Run and Prepare use.
func (w *Worker) SourceDir() string { return w.newJob(Crate{}, 0).source }

// TargetDir is the target that Run and Build use.
func (w *Worker) TargetDir() string { return w.newJob(Crate{}, 0).target }

// Run does one job on the first toolchain: Prepare, then Build.
func (w *Worker) Run(ctx context.Context, c Crate) Result {
	if r := w.Prepare(ctx, c); !r.OK() {
		return r
	}
	return w.Build(ctx)
}

// Prepare takes a job on the first toolchain as far as `cargo fetch`. The job
// is then live, with its source in place and no process, until Build.
func (w *Worker) Prepare(ctx context.Context, c Crate) Result {
	w.prepared = nil
	j, f := w.begin(ctx, c)
	if f != nil {
		return j.result(f)
	}
	j.announceTask()
	if f := j.prepare(ctx); f != nil {
		return j.finish(f)
	}
	w.prepared = j
	return j.result(nil)
}

// Build finishes the job that Prepare began.
func (w *Worker) Build(ctx context.Context) Result {
	j := w.prepared
	if j == nil {
		return Result{Failed: StageBuild, ExitCode: -1, Output: "no job is prepared"}
	}
	w.prepared = nil
	return j.finish(j.build(ctx))
}

// Process does what crater does with a crate: it downloads it once, then runs a
// job on each toolchain. An error on the second is tried five times.
func (w *Worker) Process(ctx context.Context, c Crate) [2]Result {
	first, downloadFailure := w.begin(ctx, c)
	second := w.newJob(c, 1)
	second.log.text.WriteString(first.log.String())
	if downloadFailure != nil {
		return [2]Result{first.result(downloadFailure), second.result(downloadFailure)}
	}
	return [2]Result{first.task(ctx, 1), second.task(ctx, taskAttempts)}
}

// begin takes up a crate and downloads it.
func (w *Worker) begin(ctx context.Context, c Crate) (*job, *failure) {
	j := w.newJob(c, 0)
	j.log.announce("INFO", fromWorker, fmt.Sprintf("%s processing crate %s", w.Name, c))
	if w.options.BetweenCrates != nil {
		w.options.BetweenCrates()
	}
	f := j.downloadPatiently(ctx)
	if f == nil && j.LikeCrater && c.IsGit() {
		f = j.readCommit(ctx)
	}
	if f != nil {
		j.log.raw("\n\nthis task or one of its parent failed: " + j.describe(f) + "\n")
	}
	return j, f
}
