package agent

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/running"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
)

// busyFor is how long after its last sandbox a host counts as building.
const busyFor = time.Minute

// jobWatch brings the running jobs and the agent to the policy.
type jobWatch struct {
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
	d.meter = running.New(d.inventory, config.WorkspacePath(d.cfg), d.cfg.Docker.Agent, known)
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
	if d.look.At.IsZero() { // the last daemon may have died in the middle of a pause
		for _, c := range d.policy.Paused() {
			job := snapshot.Host{Jobs: look.Jobs}.Job(c.Sandbox)
			process.Container{ID: job.Sandbox, PID: job.PID}.Continue()
		}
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
	paces, least, full := map[uint64]plan.Pace{}, plan.Calm, slices.ContainsFunc(d.seen.Disks, snapshot.Disk.NoRoom)
	for _, f := range d.disks {
		paces[f.disk.Device] = plan.PaceFor(f.disk, f.growth)
	}
	if len(d.policy.Paused()) > 0 || d.policy.Fence().Stage != "" {
		least = plan.Near
	}
	d.meter.SetPaces(paces, least)
	if full && !d.wasFull {
		d.meter.Hurry()
	}
	d.wasFull = full
	d.building.Store(now.Sub(d.sawJobAt) < busyFor)
}
