package agent

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// step takes the readings that are due, runs what the policy makes of them, and
// stores the outcome. It returns the time to the next step, and fails only when
// another daemon turns out to own a folder.
func (d *daemon) step() (wait time.Duration, err error) {
	for _, s := range d.services {
		if answer := s.Answer.Last(); answer.OK() {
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
		d.allWaiting = d.allWorkersWait()
	}
	d.disks = d.filesystems()
	hold := guard.HoldReading{On: d.hold.On(), Draining: d.hold.Draining(), AllWaiting: d.allWaiting, Problem: errorText(d.hold.Err())}
	d.run(d.guards.Step(now, d.guardReadings(), d.hostReading(hold)))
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
}

// judgeAll rules at once on every finding that waits.
func (d *daemon) judgeAll() {
	now := time.Now()
	d.judge.Hurry()
	d.run(d.judge.Step(now, d.judgeReadings(now)))
	d.saveDocker()
}

// commit stores and sends what has happened.
func (d *daemon) commit(changes tracker.Changes) {
	now := time.Now()
	for _, disk := range changes.ResolvedDisks {
		d.guards.Of(disk).Resolved(now)
	}
	if len(changes.Incidents)+len(d.afterCommit) > 0 {
		text, _ := json.Marshal(savedPolicy{d.tracker.Save(), new(d.guards.Save())}) // plain data
		d.store.save(policyKey, text)
	}
	d.counter.AddChanges(changes)
	d.store.commit(now, changes, d.unrecorded())
	for _, start := range d.afterCommit {
		start()
	}
	d.afterCommit, d.sendAtOnce = nil, false
}
