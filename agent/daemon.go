package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/cargolock"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// stopLimit is how long a stop waits for tasks. One that is stuck in the
// kernel is left behind, which is as safe as being killed.
const stopLimit = 5 * time.Second

// daemon is the running agent. Its main loop owns every field, and makes only
// short system calls: should one hang, the watchdog restarts it. Slow work is
// done by tasks, which hand back their results through post.
type daemon struct {
	*host
	opts    RunOptions
	log     *slog.Logger
	started time.Time

	ledger    *ledger.Ledger
	alerts    *alert.Dispatcher
	receivers []alert.Receiver
	book      *book.Book
	// batch gathers what must be stored together with the book's next changes.
	batch ledger.Batch
	// values is what the ledger holds, by key.
	values      map[string][]byte
	dockerSaved time.Time

	memory     *probes.Probe[probes.Memory]
	kills      *probes.Kills
	killsSeen  time.Time
	guards     map[incident.Resource]*guard
	engines    map[*service]*engineWatch
	logs       logs
	site       site
	repair     repair
	hold       *cargolock.Hold
	rations    plan.Hold
	heldAt     time.Time // the last step that found jobs held
	holdFailed bool
	servers    servers

	counts    Counts
	lastPrune *PruneSummary

	inbox chan func(ctx context.Context)
	tasks sync.WaitGroup
	// fatal ends the loop.
	fatal error
}

// start claims the workspace and opens everything, without running any of it.
func start(cfg Config, receivers []alert.Receiver, opts RunOptions) (_ *daemon, err error) {
	now := time.Now()
	d := &daemon{
		opts: opts, receivers: receivers, log: opts.Log, started: now, killsSeen: now, memory: probes.NewMemory(),
		guards: map[incident.Resource]*guard{}, engines: map[*service]*engineWatch{},
		rations: plan.Hold{Limit: cfg.Hold.Limit.Duration}, inbox: make(chan func(context.Context), 64),
	}
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	if err = d.site.claim(cfg); err != nil {
		return nil, err
	}
	var stored ledger.Stored
	if d.ledger, stored, err = ledger.Open(cfg.StateDir, cfg.ledgerLimits(), d.log); err != nil {
		return nil, err
	}
	d.values = stored.Values
	if d.host, err = newHost(cfg, func(key string) []byte { return d.values[key] }); err != nil {
		return nil, err
	}
	if d.kills, err = probes.NewKills(cfg.dockerHost(), cfg.Workspace.Path); err != nil {
		return nil, err
	}
	if err = d.servers.listenForFleet(cfg.Listen); err != nil {
		return nil, err
	}
	d.hold = cargolock.NewHold(d.workspace.Lock())
	d.book = book.New(now, cfg.Host, stored.Incidents, d.values[bookKey])
	for _, in := range d.book.AllOpen() {
		// Plans and deeds must not add up in one incident.
		if in.DryRun != cfg.DryRun && (in.ActionCount > 0 || in.Resource.IsDisk()) {
			d.book.Supersede(now, in.Resource, "dry_run has changed. If the fault is still there, a new incident takes it up.")
		}
	}
	d.logs.restore(cfg.Logs, stored)
	d.alerts = alert.NewDispatcher(receivers, func(m alert.Message) {
		d.ledger.Record(ledger.Batch{Delivered: []string{m.ID}})
	}, d.log)
	d.alerts.Enqueue(stored.Outbox)
	d.alerts.Resume(d.book.AllOpen())
	return d, nil
}

func (c Config) ledgerLimits() ledger.Limits {
	return ledger.Limits{MaxAge: c.Ledger.MaxAge.Duration, MaxSize: c.Ledger.MaxSize.bytes}
}

func (d *daemon) close() {
	d.servers.close()
	if d.host != nil {
		d.host.close()
	}
	if d.ledger != nil {
		if err := d.ledger.Close(); err != nil {
			d.log.Error("some records were not stored, and are lost", "error", err)
		}
	}
	d.site.release()
}

// run is the main loop. It returns a configuration that needs a fresh daemon,
// or nil once ctx has ended.
func (d *daemon) run(ctx context.Context) (next *settings, err error) {
	defer d.close()
	// Alerts and the ledger outlive the rest, to take its last words.
	outlets, stopOutlets := context.WithCancel(context.WithoutCancel(ctx))
	var draining sync.WaitGroup
	draining.Go(func() { d.alerts.Run(outlets) })
	draining.Go(func() { d.ledger.Run(outlets) })
	defer draining.Wait()
	defer stopOutlets()

	ctx, stop := context.WithCancel(ctx)
	d.startTasks(ctx)
	timer := time.NewTimer(d.step(ctx))
	defer timer.Stop()
	d.awaitFollower(ctx)
	d.log.Info("watching", "workspace", d.cfg.Workspace.Path, "logs", d.cfg.Logs, "receivers", len(d.cfg.Alerts), "dry_run", d.cfg.DryRun)
	if !cargolock.SeesHost() {
		d.log.Warn("this is not the host's PID namespace, so a prune cannot wait for the host's cargo and may break a job")
	}
	d.opts.Supervisor.Ready()

	for ctx.Err() == nil && next == nil && d.fatal == nil {
		select {
		case <-ctx.Done():
		case <-timer.C:
			timer.Reset(d.step(ctx))
		case work := <-d.inbox:
			work(ctx)
		case cfg := <-d.opts.Reload:
			next = d.reload(cfg)
		}
	}
	if next == nil {
		d.opts.Supervisor.Stopping()
	}
	d.hold.End()
	stop()
	d.drain(ctx)
	return next, d.fatal
}

func (d *daemon) startTasks(ctx context.Context) {
	for _, s := range d.services {
		d.engines[s] = &engineWatch{}
		d.tasks.Go(func() { d.sampleEngine(ctx, s) })
	}
	if d.docker != nil {
		cfg := d.cfg
		d.tasks.Go(func() { d.docker.Watch(ctx) })
		d.tasks.Go(func() { d.watchAgent(ctx, cfg) })
	}
	d.tasks.Go(func() { d.kills.Run(ctx) })
	d.tasks.Go(func() { d.observe(ctx) })
	d.follow(ctx)
	d.serveFleet()
}

// observe takes the readings that only a later verdict or ranking needs.
func (d *daemon) observe(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		if tick%3 == 0 {
			d.memory.Sample(ctx)
		}
		d.workspace.Observe()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// step does all that is due, and returns the time to the next step.
func (d *daemon) step(ctx context.Context) time.Duration {
	d.checkEngines(ctx, time.Now())
	wait := d.sampleDisks(ctx)
	now := time.Now()
	d.checkSite(ctx, now)
	disks := d.filesystems()
	for _, f := range disks {
		d.defend(ctx, now, f)
	}
	d.checkUnread(now)
	d.stepHold(now, disks)
	d.judgeDue(ctx, now, false)
	d.checkKills(now)
	d.checkLogs(now)
	d.flush(now, false)
	d.opts.Supervisor.Alive()
	return wait
}

// post has the main loop run work. It is for tasks, and never fails: while the
// loop stops, it still takes their results.
func (d *daemon) post(work func(ctx context.Context)) { d.inbox <- work }

// drain records what the tasks did before they stopped.
func (d *daemon) drain(stopped context.Context) {
	done := make(chan struct{})
	go func() {
		d.tasks.Wait()
		close(done)
	}()
	limit := time.After(stopLimit)
	for waiting := true; waiting || len(d.inbox) > 0; {
		select {
		case work := <-d.inbox:
			work(stopped)
		case <-done:
			waiting, done = false, nil
		case <-limit:
			waiting = false
		}
	}
	d.judgeDue(stopped, time.Now(), true)
	d.flush(time.Now(), true)
}

// remember stores a value with the next batch, if it has changed.
func (d *daemon) remember(key string, value []byte) {
	if value == nil || string(d.values[key]) == string(value) {
		return
	}
	if d.batch.Values == nil {
		d.batch.Values = map[string][]byte{}
	}
	d.values[key], d.batch.Values[key] = value, value
}

// flush stores and sends what has happened. Jobs, the log positions behind
// them and their alerts go into the ledger together.
func (d *daemon) flush(now time.Time, last bool) {
	changes := d.book.Step(now, last)
	d.remember(bookKey, changes.Memory)
	if d.docker != nil && (last || now.Sub(d.dockerSaved) >= time.Second) {
		d.remember(dockerKey, d.docker.Remembered())
		d.dockerSaved = now
	}
	b := d.batch
	d.batch = ledger.Batch{}
	b.Incidents, b.Jobs, b.Actions = changes.Incidents, slices.Concat(changes.Jobs, changes.Named), changes.Actions
	for _, event := range changes.Events {
		b.Outbox = append(b.Outbox, d.alerts.Address(event)...)
		d.announce(event)
	}
	d.counts.add(changes)
	if len(b.Incidents)+len(b.Jobs)+len(b.Actions)+len(b.Positions)+len(b.Values) > 0 {
		d.ledger.Record(b)
		d.alerts.Enqueue(b.Outbox)
	}
}

func (d *daemon) announce(event incident.Event) {
	in, level := event.Data, slog.LevelInfo
	switch {
	case in.Severity == incident.Info && event.Type != incident.EventOpened:
		level = slog.LevelDebug
	case event.Type == incident.EventResolved:
	case in.Severity == incident.Critical:
		level = slog.LevelError
	case in.Severity == incident.Warning || in.Cause == incident.Blind:
		level = slog.LevelWarn
	}
	d.log.Log(context.Background(), level, string(event.Type), "summary", in.Summary, "id", in.ID,
		"cause", in.Cause, "verdict", in.Verdict, "jobs", in.JobCount, "freed_bytes", in.FreedBytes)
}

// ask has the main loop take a snapshot, for a goroutine that is not a task.
func (d *daemon) ask(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	reply := make(chan Status, 1)
	select {
	case d.inbox <- func(context.Context) { reply <- d.status(time.Now()) }:
	case <-ctx.Done():
	}
	select {
	case status := <-reply:
		return status, nil
	case <-ctx.Done():
		return Status{}, fmt.Errorf("the main loop does not answer: %w", ctx.Err())
	}
}
