package trial

// This file runs the commands in the sandbox, and says whose fault a failure is.

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// killedStatus is in the error of a command that the kernel killed for memory.
const killedStatus = "status 137"

var environment = []string{
	"SOURCE_DIR=" + rustwide.SandboxSource, "CARGO_TARGET_DIR=" + rustwide.SandboxTarget,
	"CARGO_HOME=" + rustwide.SandboxCargoHome, "RUSTUP_HOME=" + rustwide.SandboxRustupHome, "RUSTUP_AUTO_INSTALL=0",
}

// writeAndRun does in the target what a build script needs, and writes where a linker does.
const writeAndRun = `printf '#!/bin/sh\n' >"$0/script" && chmod +x "$0/script" && "$0/script" && echo >/tmp/trial`

// exit is how a command ended. engineErr is set if the engine could not run it.
type exit struct {
	name      string
	code      int
	output    string
	engineErr error
}

func (e exit) err() error {
	if e.code == 0 {
		return e.engineErr
	}
	return fmt.Errorf("%s ended with status %d: %s", e.name, e.code, e.output)
}

// start is how a toolchain's two programs ended.
type start struct{ cargo, rustc exit }

func (t *Trials) runCommands(ctx context.Context, image string, toolchains []toolchain, result *incident.Trial) *stepError {
	var running sync.WaitGroup
	run := func(ctx context.Context, into *exit, name string, command ...string) {
		running.Go(func() {
			into.name = name
			into.code, into.output, into.engineErr = t.sandbox.Exec(ctx, environment, command...)
		})
	}
	var shell, linker exit
	run(ctx, &shell, "a script in the target", "sh", "-c", writeAndRun, rustwide.SandboxTarget)
	run(ctx, &linker, "the image's cc", "cc", "--version")
	starting, cancel := context.WithTimeout(ctx, timeLimit/2)
	defer cancel()
	starts := make([]start, len(toolchains))
	for i, tc := range toolchains {
		// This is a job's first command. It goes through rustup's proxy, and compiles nothing.
		run(starting, &starts[i].cargo, "cargo +"+tc.folder, path.Join(rustwide.SandboxCargoHome, "bin/cargo"), "+"+tc.folder, "metadata", "--no-deps", "--format-version=1")
		run(starting, &starts[i].rustc, "rustc +"+tc.folder, path.Join(rustwide.SandboxMount, rustwide.Toolchains, tc.folder, "bin/rustc"), "-vV")
	}
	running.Wait()

	if err := shell.err(); err != nil {
		return failure(incident.StepCommand, err)
	}
	// An image never changes, and need not have a linker.
	if err := linker.err(); err == nil {
		t.memo.update(func(f *facts) { f.Linked = image })
	} else if t.memo.get().Linked == image && strings.Contains(image, "sha256:") {
		return failure(incident.StepCommand, err)
	}
	if starting.Err() != nil && ctx.Err() == nil { // a pull request's compiler may hang
		result.Note = "a toolchain did not answer in time"
		return nil
	}
	return failure(incident.StepToolchain, t.judgeStarts(toolchains, starts, result))
}

// judgeStarts blames the host only for what another host would not have. A pull request can
// break its compiler in any way, even so that it does not start. So a toolchain's failure counts if
// it has no cargo, if its files have changed or its cargo fails since it last started, or if every toolchain's cargo fails.
func (t *Trials) judgeStarts(toolchains []toolchain, starts []start, result *incident.Trial) error {
	before, started := t.memo.get().Started, map[string]string{}
	var fault error
	cargosFailed := 0
	for i, tc := range toolchains {
		s := starts[i]
		if err := cmp.Or(s.cargo.engineErr, s.rustc.engineErr); err != nil {
			return err
		}
		if s.cargo.code != 0 {
			cargosFailed++
		}
		switch err, digest := cmp.Or(s.cargo.err(), s.rustc.err()), before[tc.folder]; {
		case err == nil:
			started[tc.folder] = tc.digest
		case tc.noCargo && s.cargo.code != 0:
			started[tc.folder], fault = digest, fmt.Errorf("%s has no bin/cargo, and %w", tc.folder, err)
		case digest != "" && digest != tc.digest:
			started[tc.folder], fault = digest, fmt.Errorf("the files of %s have changed since it last started, and %w", tc.folder, err)
		case digest != "" && s.cargo.code != 0:
			started[tc.folder], fault = digest, fmt.Errorf("%s has started here before, and %w", tc.folder, err)
		default:
			started[tc.folder], result.Note = digest, tc.folder+" does not start, and none of its files is seen to be damaged"
		}
	}
	if len(toolchains) > 0 {
		t.memo.update(func(f *facts) { f.Started = mergeStarted(f.Started, started) })
	}
	if cargosFailed >= 2 && cargosFailed == len(toolchains) {
		result.Note = ""
		return starts[0].cargo.err()
	}
	return fault
}

// mergeStarted keeps what is known of other toolchains, while they are few.
func mergeStarted(old, started map[string]string) map[string]string {
	for folder, digest := range old {
		if _, tried := started[folder]; !tried && len(started) < maxInstalled {
			started[folder] = digest
		}
	}
	return started
}
