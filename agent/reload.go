package agent

import (
	"errors"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/config"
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
	receivers, err := config.Receivers(cfg)
	if err == nil && config.NeedsRestart(d.cfg, cfg) {
		if d.store.ledger.Health().Error == "" || cfg.StateDir != d.cfg.StateDir {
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
	d.store.alerts.SetReceivers(receivers)
	d.store.alerts.Resume(d.tracker.Open())
	d.store.ledger.SetLimits(config.LedgerLimits(cfg))
	d.tracker.SetHost(cfg.Host)
	d.configurePruners()
	d.guards.Configure(guardSettings(cfg))
	d.log.Info("reloaded the configuration")
	return nil
}
