// Package agent is the daemon, and the commands that look at its host. It wires
// logs, probes, policy and stores together and runs their effects; the policy
// itself is in internal/guard, internal/judge and internal/tracker.
package agent

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
)

// Supervisor hears of the daemon's life. systemd.Notifier is one.
type Supervisor interface {
	// Ready is called once the host is protected, and after each reload.
	Ready()
	// Alive is called whenever the main loop has made progress.
	Alive()
	Stopping()
}

// RunOptions is what the daemon needs beside its configuration.
type RunOptions struct {
	// Log defaults to slog's default.
	Log        *slog.Logger
	Supervisor Supervisor
	// Reload brings new configurations. One that cannot be put to work is
	// logged, and the old one stays.
	Reload <-chan config.Config
	// DryRun turns dry_run on, and leaves every other setting as it is.
	DryRun  <-chan struct{}
	Version string

	handover *ledger.Handover
}

type unsupervised struct{}

func (unsupervised) Ready()    {}
func (unsupervised) Alive()    {}
func (unsupervised) Stopping() {}

// Run protects the host until ctx ends. It fails only when it cannot start, or
// when another daemon turns out to own the workspace.
func Run(ctx context.Context, cfg config.Config, opts RunOptions) error {
	opts.Log = cmp.Or(opts.Log, slog.Default())
	if opts.Supervisor == nil {
		opts.Supervisor = unsupervised{}
	}
	opts.handover = newHandover(cfg)
	d, err := start(ctx, readSecrets(cfg, opts), opts)
	for err == nil {
		var next *settings
		if next, err = d.loop(); next == nil {
			break
		}
		old := d
		if d, err = start(ctx, *next, opts); err != nil {
			opts.Log.Error(keepingOld, "error", err)
			d, err = start(ctx, old.settings, opts)
		}
		if err == nil {
			d.policy.TakeBudgetOf(old.policy)
		}
	}
	return err
}
