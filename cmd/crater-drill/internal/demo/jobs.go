package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// job is a crate with one git dependency of its own, which takes twice its
// size in cargo-home: once in the db, and once checked out.
type job struct {
	name       string
	dependency int64
}

func (j job) crate() string { return j.name + "-1.0.0" }

// runner runs a job and writes the agent's stream. complaint is empty for a job
// that passed, and err is a failure of the demo itself.
type runner interface {
	run(ctx context.Context, j job) (complaint string, err error)
}

// cargoRunner takes jobs through rustwide's steps with the real cargo.
type cargoRunner struct {
	upstream *rig.Upstream
	worker   *rig.Worker
	target   string
	crates   map[job]rig.Crate
}

func newCargoRunner(ctx context.Context, w *rig.Workspace, stream io.Writer) (*cargoRunner, error) {
	if err := rig.NeedCargo(); err != nil {
		return nil, err
	}
	upstream, err := rig.NewUpstream()
	if err != nil {
		return nil, err
	}
	o := rig.WorkerOptions{Workspace: w, Upstream: upstream, Mode: rig.ModeCheck, Stream: stream}
	worker, err := rig.NewWorker(ctx, o)
	if errors.Is(err, rig.ErrUnavailable) {
		o.Sandbox = rig.SandboxNone
		worker, err = rig.NewWorker(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, upstream.Close())
	}
	return &cargoRunner{upstream: upstream, worker: worker, target: w.Path(rustwide.Builds, string(rustwide.SlotsOf(worker.Name)[0]), rustwide.Target), crates: map[job]rig.Crate{}}, nil
}

func (r *cargoRunner) run(ctx context.Context, j job) (string, error) {
	if _, published := r.crates[j]; !published {
		dependency, err := r.upstream.AddRepo(ctx, rig.Package{Name: j.name + "-sys", Size: j.dependency, Files: 16})
		if err != nil {
			return "", err
		}
		if r.crates[j], err = r.upstream.AddCrate(rig.Package{Name: j.name, Deps: []rig.Crate{dependency}}); err != nil {
			return "", err
		}
	}
	result := r.worker.Run(ctx, r.crates[j])
	if result.OK() || ctx.Err() != nil {
		// With a target in its slot, the job that fails may have run code while the daemon
		// slept. All of cargo-home would then stay until its worker had moved on.
		return "", errors.Join(ctx.Err(), os.RemoveAll(r.target))
	}
	for line := range strings.Lines(result.Output) {
		if strings.Contains(line, noSpace) {
			return strings.TrimSpace(strings.TrimPrefix(line, "[INFO] [stderr]")), nil
		}
	}
	return "", result.Err()
}

const noSpace = "No space left on device"

// plantRunner stands in for cargo. It writes what a fetch would.
type plantRunner struct {
	workspace *rig.Workspace
	stream    io.Writer
}

func (r plantRunner) run(_ context.Context, j job) (string, error) {
	entry, err := r.workspace.PlantGit(rig.Plant{Name: j.name + "-sys", Size: 2 * j.dependency, Files: 16})
	if errors.Is(err, syscall.ENOSPC) {
		// Cargo writes this file last.
		_ = os.Remove(entry.Dir + "/.cargo-ok")
		return r.fail(j), nil
	}
	r.begin(j)
	return "", err
}

func (r plantRunner) say(level, module, text string) {
	fmt.Fprint(r.stream, rig.StreamLine(time.Now(), level, module, text))
}

func (r plantRunner) begin(j job) {
	r.say("INFO", "crater::runner::worker", "worker-0 processing crate "+j.crate())
	r.say("INFO", "crater::runner::worker", "running task: check stable of crate "+j.crate())
	r.say("INFO", "crater::runner::test", "checking "+j.crate()+" against stable for demo")
}

// fail writes the lines of a fetch that ran out of space.
func (r plantRunner) fail(j job) string {
	complaint := fmt.Sprintf("failed to write `/workspace/cargo-home/git/checkouts/%s-sys`: %s (os error 28)", j.name, noSpace)
	r.begin(j)
	r.say("INFO", "rustwide::cmd", "[stderr] error: "+complaint)
	r.say("ERROR", "crater::runner::worker", "task check stable of crate "+j.crate()+" failed")
	r.say("ERROR", "crater::utils", "caused by: "+complaint)
	return complaint
}

// budgetRunner stands in for a full disk. A job that takes a folder past its
// budget gets the log of one that ran out of space.
type budgetRunner struct {
	runner
	disk disk
	log  plantRunner
}

func (r budgetRunner) run(ctx context.Context, j job) (string, error) {
	if complaint, err := r.runner.run(ctx, j); complaint != "" || err != nil {
		return complaint, err
	}
	if u, err := r.disk.usage(); err != nil || u.Free > 0 {
		return "", err
	}
	return r.log.fail(j), nil
}
