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
	for _, s := range d.services {
		answer := s.Answer.Last()
		if answer.At.IsZero() { // Docker names a disk that both share, so containerd must not be first
			break
		}
		if answer.OK() {
			s.data.moveTo(answer.Value.Root)
			d.store.save(rootKeyPrefix+s.address, []byte(s.data.path))
		}
	}
	d.stepNow = false
	wait = d.sampleDisks(d.tasks.ctx)
	now := time.Now()
	if now.Sub(d.slowStepAt) >= time.Second {
		d.slowStepAt = now
		if err := d.checkFolders(); err != nil {
			return wait, err
		}
		d.saveDocker()
		d.awaitSecrets(now)
		d.heldJobs = d.countHeldJobs()
	}
	d.disks = d.filesystems()
	d.seen = d.takeSnapshot()
	d.run(d.policy.Decide(now, d.seen))
	d.keepBook(now)
	d.tellOfFence()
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

func (d *daemon) tellOfFence() {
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

func (d *daemon) saveDocker() {
	if d.docker != nil {
		d.store.save(dockerKey, d.docker.Remembered())
	}
	if d.trials != nil {
		d.store.save(trialKey, d.trials.Remembered())
	}
}

// judgeAll rules at once on every finding that waits.
func (d *daemon) judgeAll() {
	now := time.Now()
	d.judge.Hurry()
	d.seen.Exits = d.kills.Exits()
	d.run(d.judge.Step(now, d.judgeReadings(now)))
	d.saveDocker()
}

// commit stores and sends what has happened.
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
	d.enterChanges(changes)
	d.storeBook(now)
	d.store.commit(now, changes, d.unrecorded())
	for _, start := range d.afterCommit {
		start()
	}
	d.afterCommit, d.sendAtOnce, d.policyChanged = nil, false, false
}
