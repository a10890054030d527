// Package trial asks whether a job can run on this host. It takes rustwide's own path, as far as
// that does not depend on a crate: it writes in the workspace, makes and starts a sandbox like
// the agent's latest, starts the experiment's toolchains in it, and removes it.
//
// It fails only for what would not fail on another host. It runs nothing from the workspace
// outside the sandbox, touches no worker's folder, and pulls nothing.
//
// A trial's folder is made before its sandbox and removed after it, so that Sweep finds what a
// crash has left. A sandbox that has started also ends by itself.
package trial

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	// Folder is at the top of the workspace while a trial runs.
	Folder = ".crater-sidecar-trial"
	// timeLimit is far more than a host needs whose cores are all busy.
	timeLimit = time.Minute
	// cleanUpLimit fits in the time that a daemon has to stop.
	cleanUpLimit = 3 * time.Second
	maxError     = 600
)

// Request says what one trial is of.
type Request struct {
	// Toolchains are those that the agent has run jobs on. With Installed, one that is not
	// installed is no fault, and an empty list stands for all that are.
	Toolchains []string
	Installed  bool
	// Agent is zero unless one runs.
	Agent        process.Container
	AgentStarted time.Time
}

// Trials runs the trial jobs of one workspace. It is safe for concurrent use, and beside other processes.
type Trials struct {
	workspace string
	client    *engine.Client
	sandbox   engine.TrialSandbox
	// newestImage returns the sandbox image that a new agent would use, or nothing.
	newestImage func(context.Context) string
	memo        memo
	// imageMissedAt is when a trial first found the image gone, and nil while it is there.
	imageMissedAt atomic.Pointer[time.Time]
}

// New takes an earlier result of Remembered, or nil.
func New(workspace string, client *engine.Client, newestImage func(context.Context) string, remembered []byte) *Trials {
	key := fmt.Sprintf("%.4x", sha256.Sum256([]byte(workspace)))
	t := &Trials{workspace: workspace, client: client, sandbox: client.TrialSandbox(key), newestImage: newestImage}
	t.memo.load(remembered)
	return t
}

// stepError is the failure of a step. skipped is set if it shows nothing of the host.
type stepError struct {
	step incident.TrialStep
	error
	skipped bool
}

func failure(step incident.TrialStep, err error) *stepError {
	if err == nil {
		return nil
	}
	return &stepError{step: step, error: err}
}

// shortages are the errors of a resource that one job can use up.
var shortages = []string{"resource temporarily unavailable", "cannot allocate memory", "too many open files", "can't fork", "killed", killedStatus}

// Run runs one trial. It first waits for any other.
func (t *Trials) Run(parent context.Context, r Request) incident.Trial {
	result := incident.Trial{At: time.Now(), Outcome: incident.TrialPassed}
	ctx, cancel := context.WithTimeout(parent, timeLimit)
	defer cancel()
	guessed := !t.hasSeenSandbox()
	failed := t.run(ctx, r, &result)
	result.Seconds = time.Since(result.At).Round(time.Millisecond).Seconds()
	if failed == nil {
		return result
	}
	text := plaintext.Line(strings.Join(strings.Fields(failed.Error()), " "))
	result.Step, result.Error = failed.step, plaintext.Clip(text, maxError)
	switch {
	case failed.skipped || parent.Err() != nil, guessed && t.hasSeenSandbox(): // the next is like a job's
		result.Outcome = incident.TrialSkipped
	case ctx.Err() != nil:
		result.Outcome, result.Error = incident.TrialTimedOut, fmt.Sprint("no answer in ", timeLimit)
	case t.client.Ping(ctx) != nil:
		result.Outcome = incident.TrialSkipped
	case slices.ContainsFunc(shortages, func(words string) bool { return strings.Contains(strings.ToLower(text), words) }):
		result.Outcome = incident.TrialStarved
	default:
		result.Outcome = incident.TrialFailed
	}
	return result
}

func (t *Trials) run(ctx context.Context, r Request, result *incident.Trial) (failed *stepError) {
	like, failed := t.chooseSandbox(ctx, r)
	if failed != nil {
		return failed
	}
	unlock, err := t.lock(ctx)
	if err != nil {
		return &stepError{incident.StepWorkspace, err, true}
	}
	defer unlock()
	if err := t.sweep(ctx); err != nil {
		return failure(incident.StepRemove, err)
	}
	defer func() { failed = cmp.Or(failed, t.cleanUp(ctx)) }()

	if err := t.writeWorkspace(); err != nil {
		return failure(incident.StepWorkspace, err)
	}
	if mount := r.Agent.StaleMount(); mount != "" {
		return failure(incident.StepAgent, fmt.Errorf("the agent's %s has been deleted or replaced on the host", mount))
	}
	// Jobs may not need a damaged file, so it must not hide a fault that fails them all.
	toolchains, damage := t.findToolchains(r, result)
	if err := t.sandbox.Create(ctx, like.Image, t.mounts(like), like.Limits, timeLimit); err != nil {
		// The name may be held by an earlier trial's sandbox, which a slow engine is still making.
		return &stepError{incident.StepCreate, err, engine.IsConflict(err)}
	}
	if err := t.sandbox.Start(ctx); err != nil {
		return failure(incident.StepStart, err)
	}
	return cmp.Or(t.runCommands(ctx, like.Image, toolchains, result), failure(incident.StepToolchain, damage))
}

// cleanUp goes on for a moment after ctx has ended. Sweep removes what it leaves.
func (t *Trials) cleanUp(ctx context.Context) *stepError {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpLimit, cancel) })()
	return failure(incident.StepRemove, t.sweep(longer))
}

// lock is on a folder that is there anyway, and that nothing else locks.
func (t *Trials) lock(ctx context.Context) (unlock func(), err error) {
	dir, err := os.Open(filepath.Join(t.workspace, rustwide.CargoHome))
	if err != nil {
		return nil, err
	}
	for errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if !pause.For(ctx, 50*time.Millisecond) {
			dir.Close()
			return nil, errors.New("another trial job is still running")
		}
	}
	return func() { dir.Close() }, nil
}

func (t *Trials) path(elem ...string) string {
	return filepath.Join(append([]string{t.workspace, Folder}, elem...)...)
}

// Sweep removes what a trial that was cut off has left, if anything.
func (t *Trials) Sweep(ctx context.Context) error {
	if _, err := os.Lstat(t.path()); err != nil {
		return nil // nothing is left
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	unlock, err := t.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return t.sweep(ctx)
}

func (t *Trials) sweep(ctx context.Context) error {
	if err := t.sandbox.Remove(ctx); err != nil {
		return err
	}
	if _, err := os.Lstat(t.path()); err != nil {
		return nil //nolint:nilerr // a read-only disk refuses even to remove what is not there
	}
	return os.RemoveAll(t.path())
}

const manifest = "[package]\nname = \"trial\"\nversion = \"0.0.0\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n"

// writeWorkspace writes wherever a job does, and makes the trial's source and target.
func (t *Trials) writeWorkspace() error {
	for _, folder := range rustwide.WrittenFolders {
		// Rustwide and cargo make a folder that is missing.
		if err := probes.WriteNameless(filepath.Join(t.workspace, folder), 512); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// These are only asked about, since jobs are at work in them.
	for _, pattern := range []string{rustwide.Builds + "/" + rustwide.WorkerPrefix + "*", rustwide.RegistrySources + "/*", rustwide.RegistryFiles + "/*"} {
		names, _ := fs.Glob(os.DirFS(t.workspace), pattern) // the pattern is good
		for _, name := range names {
			if err := unix.Access(filepath.Join(t.workspace, name), unix.W_OK); errors.Is(err, unix.EPERM) || errors.Is(err, unix.EROFS) {
				return &fs.PathError{Op: "write to", Path: filepath.Join(t.workspace, name), Err: err}
			}
		}
	}
	if lock, err := os.OpenFile(filepath.Join(t.workspace, rustwide.CargoHome, ".package-cache"), os.O_RDWR|unix.O_NONBLOCK, 0); err == nil {
		lock.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return cmp.Or(
		os.Mkdir(t.path(), 0o700), os.Mkdir(t.path(rustwide.Source), 0o755), os.Mkdir(t.path(rustwide.Target), 0o755),
		os.WriteFile(t.path(rustwide.Source, "Cargo.toml"), []byte(manifest), 0o644), os.WriteFile(t.path(rustwide.Source, "lib.rs"), nil, 0o644),
	)
}
