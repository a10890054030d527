package agent

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// step takes the readings that are due, runs what the policy makes of them, and
// stores the outcome. It returns the time to the next step, and fails only when
// another daemon turns out to own a folder.
func (d *daemon) step() (wait time.Duration, err error) {
	d.findEngineDisks()
	d.stepNow = false
	wait = d.sampleDisks(d.tasks.ctx)
	now := time.Now()
	if now.Sub(d.choresAt) >= time.Second {
		d.choresAt = now
		if err := d.doChores(now); err != nil {
			return wait, err
		}
	}
	d.disks = d.filesystems()
	d.seen = d.takeSnapshot()
	d.run(d.policy.Decide(now, d.seen))
	d.countTime(now)
	d.tellTrackerOfFence()
	d.paceJobs(now)
	d.watchWrites()
	if d.sendAtOnce {
		d.judge.Hurry() // the host may be about to go
	}
	d.run(d.judge.Step(now, d.judgeReadings(now)))
	d.commit(d.tracker.Step(now, d.sendAtOnce))
	d.opts.Supervisor.Alive()
	return wait, nil
}

// findEngineDisks watches the data folder that each engine names, and saves it for a start at
// which the engine is down.
func (d *daemon) findEngineDisks() {
	for _, s := range d.services {
		answer := s.Answer.Last()
		if answer.At.IsZero() { // wait for Docker, so that a disk it shares with containerd gets Docker's name
			break
		}
		if answer.OK() {
			s.data.moveTo(answer.Value.Root)
			d.store.save(rootKeyPrefix+s.address, []byte(s.data.path))
		}
	}
}

// doChores is the work that is needed only once a second.
func (d *daemon) doChores(now time.Time) error {
	if err := d.checkFolders(); err != nil {
		return err
	}
	d.saveEngineFacts()
	d.retrySecrets(now)
	d.heldJobs = d.countHeldJobs()
	return nil
}

func (d *daemon) tellTrackerOfFence() {
	stage := d.policy.Fence().Stage
	d.tracker.SetFencing(stage.AgentSuspended() || stage.OutOfService())
}

// checkFolders keeps up with the workspace and the state folder coming and going.
func (d *daemon) checkFolders() error {
	d.checkWorkspace(d.locks.workspace.take)
	if errors.Is(d.workspaceErr, errSecondDaemon) {
		return d.workspaceErr
	}
	if d.workspaceDir().last().State != probes.StateHung { // the state folder may be on it
		if err := d.locks.lockState(d.cfg, d.log); err != nil {
			return err
		}
	}
	d.server.ServeSocket(socketDir(d.cfg))
	return nil
}

// saveEngineFacts saves what the Docker pruner and the trials have learned, if that has changed.
func (d *daemon) saveEngineFacts() {
	if d.docker != nil {
		d.store.save(dockerKey, d.docker.Remembered())
	}
	if d.trials != nil {
		d.store.save(trialKey, d.trials.Remembered())
	}
}

// judgeAllNow rules at once on every finding that waits.
func (d *daemon) judgeAllNow() {
	now := time.Now()
	d.judge.Hurry()
	d.seen.Exits = d.kills.Exits()
	d.run(d.judge.Step(now, d.judgeReadings(now)))
	d.saveEngineFacts()
}

// commit stores and sends what has happened, and then starts the effects that waited for that.
func (d *daemon) commit(changes tracker.Changes) {
	now := time.Now()
	for _, disk := range changes.ResolvedDisks {
		d.policy.Of(disk).Resolved(now)
	}
	if len(changes.Incidents) > 0 || d.policyChanged {
		saved := d.policy.Save()
		saved.DryRun = d.cfg.DryRun
		text, _ := json.Marshal(savedPolicy{d.tracker.Save(), &saved}) // plain data
		d.store.save(policyKey, text)
	}
	d.countChanges(changes)
	d.saveTally(now)
	d.store.commit(now, changes, d.mayHaveUnrecordedFailures())
	for _, start := range d.afterCommit {
		start()
	}
	d.afterCommit, d.sendAtOnce, d.policyChanged = nil, false, false
}
