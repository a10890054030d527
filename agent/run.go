package agent

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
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
	Reload  <-chan Config
	Version string
}

type unsupervised struct{}

func (unsupervised) Ready()    {}
func (unsupervised) Alive()    {}
func (unsupervised) Stopping() {}

// Run protects the host until ctx ends. It fails only when it cannot start, or
// when another daemon turns out to own the workspace.
func Run(ctx context.Context, cfg Config, opts RunOptions) error {
	opts.Log = cmp.Or(opts.Log, slog.Default())
	if opts.Supervisor == nil {
		opts.Supervisor = unsupervised{}
	}
	d, err := start(cfg, opts)
	for err == nil {
		var next *Config
		if next, err = d.run(ctx); next == nil {
			break
		}
		old := d.cfg
		if d, err = start(*next, opts); err != nil {
			opts.Log.Error("keeping the old configuration", "error", err)
			d, err = start(old, opts)
		}
	}
	return err
}

// needsRestart reports a change that the running parts cannot take. They are
// then built anew from the ledger, which costs only the probes' history.
func (c Config) needsRestart(next Config) bool {
	fixed := func(c Config) Config {
		return Config{
			StateDir: c.StateDir, Logs: c.Logs, Listen: c.Listen, Signatures: c.Signatures, DryRun: c.DryRun,
			Workspace: workspaceConfig{Path: c.Workspace.Path},
			Docker:    dockerConfig{Host: c.Docker.Host, Containerd: c.Docker.Containerd, Agent: c.Docker.Agent},
		}
	}
	return !reflect.DeepEqual(fixed(c), fixed(next))
}
