package drill

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Policy says what cleans up.
type Policy string

// The policies. Each that cleans up includes crater's watcher, which no host can turn off.
const (
	None    Policy = "none"
	Crater  Policy = "crater"
	Cron    Policy = "cron"
	Sidecar Policy = "sidecar"
	// DryRun is None with the daemon looking on. The sidecar loses no job, so only
	// here can its word on a lost one be scored.
	DryRun Policy = "dry-run"
)

// Rivals lists the policies that are compared, in the order of the report.
func Rivals() []Policy { return []Policy{None, Crater, Cron, Sidecar} }

// Policies lists all of them.
func Policies() []Policy { return append(Rivals(), DryRun) }

func (p Policy) cleansUp() bool   { return p != None && p != DryRun }
func (p Policy) runsDaemon() bool { return p == Sidecar || p == DryRun }

// The policies' settings, as on a real host.
const (
	watcherEvery     = 30 * time.Second
	watcherThreshold = 0.80
	downloadPause    = 3 * time.Second

	cronEvery = 10 * time.Minute
	// cronSpares keeps the prune from a container that is about to start.
	cronSpares = 10 * time.Minute
	// gcAge outlasts a job, so that cargo's gc does not take what one is using.
	gcAge = 30 * time.Minute

	sidecarMinAge = 10 * time.Minute
	sidecarHold   = 90 * time.Second
	shortestHold  = time.Second // the least that the daemon accepts
)

func sidecarConfig(policy Policy, webhook string) string {
	return fmt.Sprintf(`dry_run = %[4]t
[workspace]
min_age = %[1]q
[docker]
min_age = %[1]q
[hold]
limit = %[2]q
[[alert]]
url = %[3]q
format = "json"
min_severity = "info"
`, scaled(sidecarMinAge), max(scaled(sidecarHold), shortestHold), webhook, policy == DryRun)
}

// startPolicy starts what cleans up. Its loops end with ctx.
func (s *shift) startPolicy(ctx context.Context, policy Policy, binary string) (err error) {
	if policy.cleansUp() {
		s.every(ctx, scaled(watcherEvery), s.watchDisk)
	}
	switch policy {
	case Cron:
		s.every(ctx, scaled(cronEvery), func() { s.pruneDocker(ctx) })
		s.every(ctx, scaled(cronEvery), func() { s.note("cargo clean gc", collectCargo(ctx, s.workspace, scaled(gcAge))) })
	case None, Crater:
	case Sidecar, DryRun:
		s.receiver = rig.NewReceiver()
		s.closers = append(s.closers, s.receiver)
		s.sidecar, err = rig.NewSidecar(rig.SidecarOptions{
			Binary: binary, Workspace: s.workspace.Dir, Engine: s.engine, Config: sidecarConfig(policy, s.receiver.URL),
			StateDir: s.boot.Path("var", "lib", "crater-sidecar"), Logs: []string{"docker:" + s.stream.agent.Name},
		})
		if err != nil {
			return err
		}
		s.closers = append(s.closers, s.sidecar)
		return s.sidecar.Start(ctx)
	}
	return nil
}

func (s *shift) every(ctx context.Context, pause time.Duration, do func()) {
	s.background.Go(func() {
		for rig.Sleep(ctx, pause) == nil {
			do()
		}
	})
}

const watcherModule = "crater::runner::worker"

// watchDisk is one check by crater's own watcher.
func (s *shift) watchDisk() {
	if u, err := s.work.Usage(); err == nil && u.Share() >= watcherThreshold {
		s.stream.say("WARN", "crater::utils::disk_usage", fmt.Sprintf("disk usage at %.0f%%, which is over the threshold of 80%%", 100*u.Share()))
		s.purge()
	}
}

// purge waits until every worker is between crates, then deletes everything.
func (s *shift) purge() {
	s.stream.say("WARN", watcherModule, "declaring interest in worker idle")
	s.caches.Lock()
	defer s.caches.Unlock()
	s.stream.say("WARN", watcherModule, "purging all build dirs and caches")
	s.note("purge", s.workspace.Purge())
	s.record(func(r *Run) { r.purges = append(r.purges, time.Since(s.began)) })
}

func (s *shift) pruneDocker(ctx context.Context) {
	_, err := s.engine.Docker(ctx, "system", "prune", "--all", "--force", "--filter", "until="+scaled(cronSpares).String())
	s.note("docker system prune", err)
}

func collectCargo(ctx context.Context, w *rig.Workspace, age time.Duration) error {
	cmd := exec.CommandContext(ctx, w.Path("cargo-home/bin/cargo"), "clean", "gc", "-Zgc", "--max-download-age", fmt.Sprintf("%.0f seconds", age.Seconds()))
	cmd.Dir, cmd.Env = w.Dir, append(w.CargoEnv(), "RUSTC_BOOTSTRAP=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}
