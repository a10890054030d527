package drill

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Policy says what cleans up. Each includes crater's watcher, which no host can turn off.
type Policy string

// The policies.
const (
	// Crater is the watcher alone.
	Crater Policy = "crater"
	// Rotate has Docker rotate the agent's log, and cron prune.
	Rotate Policy = "rotate"
	// Script is the fair rival: Rotate, and stopScript.
	Script Policy = "script"
	// Sidecar is the daemon with its default settings.
	Sidecar Policy = "sidecar"
	// DryRun is the daemon that changes nothing, and so has failed jobs to name.
	DryRun Policy = "dry-run"
)

// Policies lists them in the order of the report.
func Policies() []Policy { return []Policy{Crater, Rotate, Script, Sidecar, DryRun} }

const (
	cronEvery = 10 * time.Minute
	// cronFirst puts a prune early in every run, though most are shorter than cronEvery.
	cronFirst = 10 * time.Second
	// cronSpares keeps the prune from a container that is about to start.
	cronSpares = 10 * time.Minute
	// gcAge outlasts a job, so that cargo's gc does not take what one is using.
	gcAge = "30 minutes"
)

// stopScript takes the agent's name, and a folder on each disk. Df shows no space left while
// root can still write, so it stops the agent before any job has failed.
const stopScript = `agent=$1; shift
while sleep 1; do
	for dir; do
		if [ "$(df --output=avail "$dir" | tail -n 1)" -le 0 ] || ! echo ok >"$dir/.probe"; then
			docker stop "$agent" && exit
		fi
	done
done`

// agentFlags are added to the agent's `docker run`.
func (p Policy) agentFlags() []string {
	if p == Rotate || p == Script {
		return []string{"--log-opt", "max-size=100m", "--log-opt", "max-file=3"}
	}
	return nil
}

// startPolicy starts what cleans up. Its loops end with ctx.
func (r *run) startPolicy(ctx context.Context, binary string) error {
	switch r.policy {
	case Crater:
	case Script:
		r.background.Go(func() { r.note("the script", r.runStopScript(ctx)) })
		fallthrough
	case Rotate:
		r.every(ctx, cronFirst, cronEvery, func() { r.note("docker system prune", r.pruneDocker(ctx)) })
		r.every(ctx, cronFirst, cronEvery, func() { r.note("cargo clean gc", r.pruneCargo(ctx)) })
	case Sidecar, DryRun:
		if err := r.startSidecar(ctx, binary); err != nil {
			return err
		}
	}
	// The first look comes before any worker starts. On a nearly full disk, a race with them
	// would leave one crate to run alone while the others wait for the purge.
	look := func() { r.note("crater's purge", r.watcher.Check(ctx)) }
	look()
	r.every(ctx, rig.PurgeCheckEvery, rig.PurgeCheckEvery, look)
	return nil
}

func (r *run) startSidecar(ctx context.Context, binary string) (err error) {
	if r.archive, err = rig.NewScratch(); err != nil {
		return err
	}
	r.closers = append(r.closers, r.archive)
	r.receiver = rig.NewReceiver()
	r.closers = append(r.closers, r.receiver)
	const config = "dry_run = %t\narchive.url = %q\n[[alert]]\nurl = %q\nformat = 'json'\nmin_severity = 'info'"
	r.sidecar, err = rig.NewSidecar(rig.SidecarOptions{
		Binary: binary, Workspace: r.workspace.Dir, Engine: r.engine, StateDir: r.boot.Path("var", "lib", "crater-sidecar"),
		Config: fmt.Sprintf(config, r.policy == DryRun, "file://"+r.archive.Path(), r.receiver.URL), UnitPriority: true,
	})
	if err != nil {
		return err
	}
	r.closers = append(r.closers, r.sidecar)
	return r.sidecar.Start(ctx)
}

func (h *host) runStopScript(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "sh", "-c", stopScript, "sh", h.agent.Name, h.work.Dir, h.boot.Dir)
	cmd.Env = h.engine.Command(ctx).Env
	err := cmd.Run()
	return cmp.Or(ctx.Err(), err)
}

func (h *host) pruneDocker(ctx context.Context) error {
	_, err := h.engine.Docker(ctx, "system", "prune", "--all", "--force", "--filter", "until="+cronSpares.String())
	return err
}

func (h *host) pruneCargo(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, h.workspace.Path("cargo-home/bin/cargo"), "clean", "gc", "-Zgc", "--max-download-age", gcAge)
	cmd.Dir, cmd.Env = h.workspace.Dir, append(h.workspace.CargoEnv(), "RUSTC_BOOTSTRAP=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
