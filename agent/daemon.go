// Package agent is the daemon, and the commands that look at its host. It wires
// logs, probes, policy and stores together and runs their effects; the policy
// itself is in internal/guard, internal/judge and internal/tracker.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/account"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/judge"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
	"github.com/crater-sidecar/crater-sidecar/probes"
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

// Run protects the host until ctx ends. It fails only when it cannot start, or
// when another daemon turns out to own the workspace.
func Run(ctx context.Context, cfg config.Config, opts RunOptions) error {
	opts.handover = newHandover(cfg)
	d, err := start(ctx, readSecrets(cfg, opts), opts)
	for err == nil {
		var next *settings
		if next, err = d.loop(); next == nil {
			break
		}
		// The reload needs a fresh daemon. If that cannot start, go back to the old settings.
		old := d
		if d, err = start(ctx, *next, opts); err != nil {
			opts.Log.Error("keeping the old configuration", "error", err)
			d, err = start(ctx, old.settings, opts)
		}
		if err == nil {
			d.policy.TakeBudgetOf(old.policy)
		}
	}
	return err
}

// daemon is the running agent. Its main loop owns every field, and makes only
// short system calls: should one hang, the watchdog restarts it.
type daemon struct {
	runner
	jobWatch
	opts          RunOptions
	settings      settings
	secretsReadAt time.Time
	started       time.Time
	memory        *probes.Probe[probes.Memory]
	kills         *probes.Kills
	locks         dirLocks
	server        status.Server
	follower      follower

	// stepNow asks the loop for a step ahead of its time.
	stepNow bool
	// choresAt is when doChores last ran, and heldJobs how many jobs it found waiting behind the hold.
	choresAt time.Time
	heldJobs int

	estimate account.Estimate
	// tallyUnsaved is set while the tally has counts that the ledger lacks.
	tallyUnsaved bool
	tallySavedAt time.Time
	// lastCommit has the commit end the tally's open period.
	lastCommit bool
}

// start locks the workspace, opens everything and starts the tasks.
func start(ctx context.Context, s settings, opts RunOptions) (_ *daemon, err error) {
	cfg, now := s.cfg, time.Now()
	d := &daemon{runner: runner{log: opts.Log, tasks: newTasks(ctx)}, opts: opts, settings: s, secretsReadAt: now, started: now, memory: probes.NewMemory()}
	d.stopPrune = map[incident.Resource]context.CancelFunc{}
	d.allowed.Store(permissionsOf(cfg))
	d.server.Ask, d.server.Log, d.server.Commands = d.ask, d.log, d.commands(cfg)
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	if path := config.WorkspacePath(cfg); path != "" && probes.NewDisk(path).Sample(ctx).OK() {
		if err := d.locks.workspace.take(path); errors.Is(err, errSecondDaemon) {
			return nil, err // each step reports any other error
		}
	}
	if err = d.locks.lockState(cfg, d.log); err != nil {
		return nil, err
	}
	var stored ledger.Stored
	if d.store, stored, err = openStore(s, opts.handover, d.log); err != nil {
		return nil, err
	}
	if d.host, err = newHost(cfg, stored.Values); err != nil {
		return nil, err
	}
	d.kills = probes.NewKills(d.inventory, config.WorkspacePath(cfg))
	if err = d.serveFleet(); err != nil {
		return nil, err
	}
	d.hold = cargolock.NewHold(d.workspace.Lock())
	d.logProblems(s)
	d.restorePolicy(now, stored)
	d.startTally(now, stored.Values[tallyKey])
	d.store.recallRemovals(ctx, d.judge)
	d.startProbes()
	d.watchJobs(stored.Values[agentKey])
	d.follow(stored.Positions)
	return d, nil
}

func (d *daemon) restorePolicy(now time.Time, stored ledger.Stored) {
	saved := loadPolicy(stored)
	d.tracker = tracker.New(now, d.cfg.Host, d.cfg.DryRun, stored.Incidents, saved.Saved)
	d.policy = guard.New(guardSettings(d.cfg), *saved.Guards, d.cfg.DryRun)
	d.store.announceOpen(d.tracker.Open())

	var sources []judge.Source
	for _, name := range d.cfg.Logs {
		_, inDocker := config.ContainerOf(name)
		sources = append(sources, judge.Source{Name: name, InDocker: inDocker})
	}
	var engines []incident.Resource
	for _, s := range d.services {
		engines = append(engines, s.resource)
	}
	d.judge = judge.New(now, sources, engines, stored.Findings)
}

func guardSettings(cfg config.Config) guard.Settings {
	s := guard.Settings{HoldLimit: cfg.Hold.Limit.Duration, CommandAfter: cfg.Stuck.After.Duration}
	if len(cfg.Stuck.Command) > 0 {
		s.Command = cfg.Stuck.Command[0]
	}
	return s
}

func (d *daemon) close() {
	d.tasks.stop()
	d.server.Close()
	if d.host != nil {
		d.host.close()
	}
	if d.store != nil {
		if err := d.store.ledger.Close(); err != nil {
			d.log.Error("some records were not stored, and are lost when this process ends", "error", err)
		}
	}
	d.locks.workspace.release()
	d.locks.state.release()
}

// loop is the main loop. It returns a configuration that needs a fresh daemon,
// or nil once the daemon is told to stop or cannot go on.
func (d *daemon) loop() (next *settings, err error) {
	defer d.close()
	d.store.start()
	wait, err := d.step()
	timer := time.NewTimer(wait)
	defer timer.Stop()
	d.log.Info("watching", "workspace", d.cfg.Workspace.Path, "logs", d.cfg.Logs, "receivers", len(d.cfg.Alerts), "dry_run", d.cfg.DryRun)
	if d.hasWorkspace() && !cargolock.SeesHost() {
		d.log.Warn("this is not the host's PID namespace, so a prune cannot wait for the host's cargo and may break a job")
	}

	for d.tasks.ctx.Err() == nil && next == nil && err == nil {
		select {
		case <-d.tasks.ctx.Done():
		case <-timer.C:
			wait, err = d.step()
			timer.Reset(wait)
		case result := <-d.tasks.inbox:
			if result(); d.stepNow || d.policyChanged {
				timer.Reset(0)
			}
		case cfg := <-d.opts.Reload:
			next = d.reload(cfg)
		case <-d.opts.DryRun:
			d.turnOnDryRun()
		}
	}
	if next == nil {
		d.stopForGood()
	} else {
		d.stopForReload()
	}
	return next, err
}

// stopForReload leaves what is unfinished to the daemon that follows in this process.
func (d *daemon) stopForReload() {
	d.hold.End()
	d.tasks.stop()
	d.finishWork()
	d.commit(d.tracker.Step(time.Now(), true))
	d.store.stopForReload()
}

// stopForGood lets paused and held jobs go on, and gets the last records off the host.
func (d *daemon) stopForGood() {
	d.opts.Supervisor.Stopping()
	d.run(d.policy.ResumeJobs(time.Now()))
	d.commit(d.tracker.Step(time.Now(), false))
	deadline := time.Now().Add(archiveDeadline)
	d.hold.End()
	d.tasks.stop()
	if d.store.archive.Health().URL != "" {
		d.readLastLines()
	}
	d.finishWork()
	d.commit(d.tracker.Stop(time.Now(), d.store.completeArchiveURL(d.mayHaveUnrecordedFailures())))
	d.store.stopForGood(deadline)
}

// finishWork takes the tasks' last results and rules on every finding. One commit must follow it.
func (d *daemon) finishWork() {
	d.follower.stop()
	d.tasks.finish()
	d.run(d.policy.Stop(time.Now()))
	d.tellTrackerOfFence()
	d.judgeAllNow()
	d.countTime(time.Now())
	d.lastCommit = true
}
