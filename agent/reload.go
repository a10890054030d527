package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
)

// secretsEvery is how often missing secrets are looked for.
const secretsEvery = 10 * time.Second

// settings are a configuration with its secrets read.
type settings struct {
	cfg       config.Config
	receivers []alert.Receiver
	archive   archive.Settings
}

func readSecrets(cfg config.Config, opts RunOptions) settings {
	s := settings{cfg, config.Receivers(cfg), config.ArchiveSettings(cfg)}
	s.archive.Version = opts.Version
	return s
}

// problems counts the receivers that cannot be used, and the archive if it cannot.
func (s settings) problems() (n int) {
	for _, r := range s.receivers {
		if r.Problem != "" {
			n++
		}
	}
	if s.archive.Problem != "" {
		n++
	}
	return n
}

// withFallbacksFrom keeps the old receiver or archive wherever the new one cannot be used.
func (s settings) withFallbacksFrom(old settings) settings {
	s.receivers = slices.Clone(s.receivers)
	named := func(list []alert.Receiver, name string) int {
		return slices.IndexFunc(list, func(r alert.Receiver) bool { return r.Name == name })
	}
	for i, r := range s.receivers {
		at := named(old.receivers, r.Name)
		if at < 0 && i < len(old.receivers) && named(s.receivers, old.receivers[i].Name) < 0 {
			at = i // the mistake may be in the name, or in the format that a default name has
		}
		if at >= 0 && r.Problem != "" && old.receivers[at].Problem == "" {
			s.receivers[i] = old.receivers[at]
		}
	}
	if s.archive.Problem != "" && old.archive.Store != nil {
		s.archive.URL, s.archive.Store, s.archive.Problem = old.archive.URL, old.archive.Store, ""
	}
	return s
}

func (d *daemon) logProblems(s settings) {
	for _, r := range s.receivers {
		if r.Problem != "" {
			d.log.Error("a receiver's settings cannot be used; the host is still protected", "receiver", r.Name, "error", r.Problem)
		}
	}
	if s.archive.Problem != "" {
		d.log.Error("the archive's settings cannot be used; the host is still protected", "error", s.archive.Problem)
	}
}

// retrySecrets looks again for secrets that were missing. A task reads the files, and its
// result is ignored if a reload came in between.
func (d *daemon) retrySecrets(now time.Time) {
	if d.settings.problems() == 0 || now.Sub(d.secretsReadAt) < secretsEvery {
		return
	}
	d.secretsReadAt = now
	cfg, opts := d.cfg, d.opts
	d.tasks.start(func(context.Context) {
		next := readSecrets(cfg, opts)
		d.tasks.post(func() {
			if next = next.withFallbacksFrom(d.settings); d.secretsReadAt.Equal(now) && next.problems() < d.settings.problems() {
				d.applyReporting(next)
				d.log.Info("a missing secret has been found")
			}
		})
	})
}

// applyReporting switches to the receivers and the archive of s.
func (d *daemon) applyReporting(s settings) {
	d.settings, d.secretsReadAt = s, time.Now()
	d.store.alerts.SetReceivers(s.receivers)
	d.store.archive.Configure(s.archive)
	d.store.announceOpen(d.tracker.Open())
}

// turnOnDryRun cannot fail and waits for nothing, since it is the operator's brake.
func (d *daemon) turnOnDryRun() {
	cfg := d.cfg
	cfg.DryRun = true
	d.applyPermissions(cfg)
}

// applyPermissions applies dry_run, and which of hold, contain and fence are enabled.
func (d *daemon) applyPermissions(cfg config.Config) {
	next, dryRunChanged := permissionsOf(cfg), cfg.DryRun != d.cfg.DryRun
	if *d.allowed.Swap(next) == *next {
		return
	}
	d.cfg.DryRun, d.settings.cfg.DryRun, d.settings.archive.DryRun = cfg.DryRun, cfg.DryRun, cfg.DryRun
	d.run(d.policy.StepsChanged(time.Now(), dryRunChanged))
	d.policy.Configure(guardSettings(d.cfg))
	d.stepNow = true
	if dryRunChanged {
		d.tracker.SetDryRun(time.Now(), cfg.DryRun)
		d.store.archive.Configure(d.settings.archive)
		d.log.Warn("dry_run has changed", "dry_run", cfg.DryRun)
	}
}

// reload applies a configuration in place, or returns it if it needs a fresh
// daemon.
func (d *daemon) reload(cfg config.Config) *settings {
	if cfg.DryRun { // at once, even if the rest needs a restart or fails
		d.turnOnDryRun()
	}
	next := readSecrets(cfg, d.opts)
	d.logProblems(next)
	next = next.withFallbacksFrom(d.settings)
	if config.NeedsRestart(d.cfg, cfg) {
		return &next
	}
	defer d.opts.Supervisor.Ready()
	d.applyPermissions(cfg)
	d.cfg = cfg
	d.applyReporting(next)
	d.store.ledger.SetLimits(ledgerLimits(cfg))
	d.tracker.SetHost(cfg.Host)
	d.configurePruners()
	d.policy.Configure(guardSettings(cfg))
	d.log.Info("reloaded the configuration")
	return nil
}
