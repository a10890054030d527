package agent

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// busyFor is how long after its last sandbox a host counts as building.
const busyFor = time.Minute

// jobWatch brings the running jobs and the agent to the policy.
type jobWatch struct {
	meter *running.Meter // nil without an engine
	// looked is set by the first look. foundSuspended is about the first agent found.
	looked, foundAgent, foundSuspended bool
	sandboxAt, sawJobAt                time.Time
	wasFull                            bool
	// building is read beside the loop.
	building atomic.Bool
}

// watchJobs starts the meter. savedAgent is the value of agentKey.
func (d *daemon) watchJobs(savedAgent []byte) {
	if d.client == nil {
		return
	}
	var known running.Agent
	_ = json.Unmarshal(savedAgent, &known) // a new ledger has none
	d.meter = running.New(d.client, config.WorkspacePath(d.cfg), d.cfg.Docker.Agent, known)
	d.tasks.start(func(ctx context.Context) {
		d.meter.Run(ctx, func(look running.Look) {
			if ctx.Err() == nil {
				d.tasks.post(func() { d.takeLook(look) })
			}
		})
	})
}

func (d *daemon) takeLook(look running.Look) {
	if look.Agent != d.look.Agent && look.Agent.ID != "" {
		text, _ := json.Marshal(look.Agent) // plain data
		d.store.save(agentKey, text)
	}
	if d.looked = true; !d.foundAgent && look.Agent.ID != "" {
		d.foundAgent, d.foundSuspended = true, look.Agent.Suspended()
	}
	for _, job := range look.Jobs {
		if job.Running && job.Created.After(d.sandboxAt) {
			d.sandboxAt = job.Created
		}
	}
	if len(look.Jobs) > 0 {
		d.sawJobAt = look.At
	}
	d.stepNow = d.stepNow || len(look.Jobs) > 0 || d.wasFull || look.Agent != d.look.Agent
	d.look = look
}

// paceJobs has the jobs measured as closely as their disks call for.
func (d *daemon) paceJobs(now time.Time) {
	if d.meter == nil {
		return
	}
	paces, least, full := map[uint64]plan.Pace{}, plan.Calm, false
	for _, f := range d.disks {
		paces[f.disk.Device] = plan.PaceFor(f.disk, f.growth)
		full = full || f.disk.Writable().Full()
	}
	var paused []string
	for _, c := range d.guards.Paused() {
		paused = append(paused, c.Sandbox)
	}
	d.meter.Follow(paused)
	if len(paused) > 0 || d.guards.Fence().Stage != "" {
		least = plan.Near
	}
	d.meter.SetPaces(paces, least)
	if full && !d.wasFull {
		d.meter.Hurry()
	}
	d.wasFull = full
	d.building.Store(now.Sub(d.sawJobAt) < busyFor)
}

// jobsOn returns every job, with what it has written on one filesystem.
func (d *daemon) jobsOn(device uint64) (jobs []guard.Job) {
	for _, j := range d.look.Jobs {
		job := guard.Job{
			Sandbox: j.ID, Worker: d.workerOf(j), Created: j.Created, Running: j.Running, Paused: j.Paused, Command: j.Command, Testing: j.Testing,
		}
		var most float64
		for _, use := range j.Uses {
			if use.Device != device {
				continue
			}
			job.Growth = job.Plus(use.Growth)
			if size := use.Taken.Bytes + use.Taken.Inodes; size > most {
				job.Place, most = use.Place, size
			}
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// workerOf has only a name if the log does not show the job's worker.
func (d *daemon) workerOf(job running.Job) crater.Worker {
	workers, name := d.judge.Workers(), job.Slot.Worker()
	if i := slices.IndexFunc(workers, func(w crater.Worker) bool { return w.Name == name }); i >= 0 {
		return workers[i]
	}
	return crater.Worker{Name: name}
}
