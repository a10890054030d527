package agent

import (
	"errors"
	"reflect"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
)

const keepingOld = "keeping the old configuration"

// settings are a configuration with its secrets read.
type settings struct {
	cfg       Config
	receivers []alert.Receiver
}

// reload applies a configuration in place, or returns it if it needs a fresh
// daemon.
func (d *daemon) reload(cfg Config) *settings {
	receivers, err := cfg.receivers()
	if err == nil && d.cfg.needsRestart(cfg) {
		if d.ledger.Health().Error == "" || cfg.StateDir != d.cfg.StateDir {
			return &settings{cfg, receivers}
		}
		err = errors.New("this change would lose the records and alerts that wait in memory: reload once the ledger can be written, or restart")
	}
	defer d.opts.Supervisor.Ready()
	if err != nil {
		d.log.Error(keepingOld, "error", err)
		return nil
	}
	d.cfg, d.receivers = cfg, receivers
	d.alerts.SetReceivers(receivers)
	d.alerts.Resume(d.book.AllOpen())
	d.ledger.SetLimits(cfg.ledgerLimits())
	d.book.SetHost(cfg.Host)
	d.workspace.SetMinAge(cfg.Workspace.MinAge.Duration)
	d.rations.Limit = cfg.Hold.Limit.Duration
	if d.docker != nil {
		d.docker.SetOptions(cfg.dockerOptions())
	}
	for _, g := range d.guards {
		g.passes.retryAt, g.reserve.dueAt = time.Time{}, time.Time{}
	}
	d.log.Info("reloaded the configuration")
	return nil
}

// needsRestart reports a change that the running parts cannot take. They are
// then built anew from the ledger, and learn the rest again as after a restart.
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
