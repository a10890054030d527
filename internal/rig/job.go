package rig

import (
	"context"
	"fmt"
	"os"
	"time"
)

// job is one crate on one toolchain.
type job struct {
	WorkerOptions
	tools          toolchain
	crate          Crate
	name           string // the build folder's
	toolchain      string
	source, target string
	log            *jobLog

	attempts int
	waited   time.Duration
	oom      bool
}

func (w *Worker) newJob(c Crate, toolchain int) *job {
	o, name := w.options, fmt.Sprintf("%s-tc%d", w.Name, toolchain+1)
	return &job{
		WorkerOptions: o, tools: w.tools, crate: c, name: name, toolchain: toolchains[toolchain],
		source: o.Workspace.Path("builds", name, "source"), target: o.Workspace.Path("builds", name, "target"),
		log: &jobLog{live: o.JobLog, stream: o.Stream},
	}
}

// words are crater's names for a mode: in a task, and as a job's verb.
func (m Mode) words() (task, verb string) {
	switch m {
	case ModeCheck:
		return "check", "checking"
	case ModeTest:
		return "build and test", "testing"
	case ModeRustdoc:
		return "doc", "documenting"
	default:
		return "build", "building"
	}
}

func (j *job) taskName() string {
	task, _ := j.Mode.words()
	return fmt.Sprintf("%s %s of crate %s", task, j.toolchain, j.crate)
}

func (j *job) announceTask() { j.log.announce("INFO", fromWorker, "running task: "+j.taskName()) }

// isError tells a failure that crater retries and reports from a result.
func (f *failure) isError() bool { return f != nil && f.stage != StageBuild && f.stage != StageTest }

func (j *job) task(ctx context.Context, attempts int) Result {
	j.announceTask()
	for {
		f := j.prepare(ctx)
		if f == nil {
			f = j.build(ctx)
		}
		if f.isError() && attempts > 1 {
			j.log.announce("INFO", fromWorker, fmt.Sprintf("Retrying task %s [%d/%d]", j.taskName(), j.attempts, attempts))
		}
		if !f.isError() || j.attempts == attempts || ctx.Err() != nil {
			return j.finish(f)
		}
	}
}

// build runs the sandboxed half of an attempt.
func (j *job) build(ctx context.Context) *failure {
	j.enter(StageSandbox)
	if err := os.MkdirAll(j.target, 0o755); err != nil {
		return fail(StageSandbox, err)
	}
	f := j.inSandbox(ctx)
	if f.isError() {
		return f
	}
	j.enter(StageCleanup)
	if err := os.RemoveAll(j.source); err != nil {
		return fail(StageCleanup, err)
	}
	return f
}

func (j *job) finish(f *failure) Result {
	if f.isError() {
		if j.LikeCrater && f.overridden() != "" {
			f.because("overridden task result to " + string(f.overridden()))
		}
		j.log.announce("ERROR", fromWorker, "task "+j.taskName()+" failed")
		j.log.announce("ERROR", fromUtils, f.chain[0])
		for _, cause := range f.chain {
			j.log.announce("ERROR", fromUtils, "caused by: "+cause)
		}
		if j.LikeCrater {
			j.log.announce("ERROR", fromUtils, "disabled backtrace")
		}
		j.log.raw("\n\n" + j.describe(f) + "\n")
	}
	return j.result(f)
}

// describe words an error for the end of a job's log.
func (j *job) describe(f *failure) string {
	if j.LikeCrater {
		return f.anyhow()
	}
	return f.String()
}

func (j *job) enter(stage Stage) {
	if j.OnStage != nil {
		j.OnStage(j.name, stage)
	}
}

func (j *job) result(f *failure) Result {
	r := Result{
		Crate: j.crate, Worker: j.name, Toolchain: j.toolchain,
		OOM: j.oom, Attempts: j.attempts, Waited: j.waited, Output: j.log.String(), Recorded: j.recorded(f), Ended: time.Now(),
	}
	if f != nil {
		r.Failed, r.ExitCode = f.stage, f.exitCode
	}
	return r
}
