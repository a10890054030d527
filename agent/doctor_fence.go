package agent

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// takeSnapshot probes the host, and adds the outcome of the daemon's writes, which are real ones.
func (d *doctor) takeSnapshot(ctx context.Context, running status.Status) {
	d.seen, d.look = d.probeOnce(ctx)
	for i := range d.seen.Disks {
		for _, disk := range running.Disks {
			if write := &d.seen.Disks[i].Write; disk.Resource == d.seen.Disks[i].Resource && disk.Write.Unwritable() {
				write.State, write.Error = disk.Write, disk.WriteError
			}
		}
	}
}

// writes finds a disk that shows room and takes no writes.
func (d *doctor) writes() {
	for _, disk := range d.seen.Disks {
		if f := disk.Fault(); f.Cause == crater.CauseHostFault {
			d.add(disk.Resource.Name(), GradeFault, fmt.Sprintf("%s is %s: %s", disk.Path, disk.Write.State, f.Detail),
				"Read the kernel's log, and repair the filesystem or replace the host.")
		}
	}
}

func (d *doctor) trialJob(ctx context.Context) {
	const name = "trial job"
	if len(d.seen.ProbedFaults()) > 0 || os.Geteuid() != 0 { // each has a check of its own
		return
	}
	switch t, ran := d.tryJobByHand(ctx, d.look.Agent); {
	case !ran:
	case t.Outcome == incident.TrialPassed:
		d.ok(name, t.String())
	case t.Outcome == incident.TrialSkipped || t.Outcome == incident.TrialTimedOut:
		d.add(name, GradeWarning, t.String(), "Run doctor again once the agent has run a job, and the host is less busy.")
	default:
		d.add(name, GradeFault, t.String(), t.Step.Advice())
	}
}

func (d *doctor) containAndFence(ctx context.Context, running status.Status) {
	if d.client == nil {
		return
	}
	will := "will be"
	if d.cfg.DryRun || running.DryRun {
		will = "is only reported, in this dry run, and not"
	}
	switch paused := slices.IndexFunc(d.seen.Jobs, func(job snapshot.Job) bool { return job.Paused }); {
	case paused >= 0 && running.PID == 0:
		d.add("contain", GradeFault, fmt.Sprintf("the job in %s is paused, and no daemon is seeing to it", d.seen.Jobs[paused].Slot),
			"Start the daemon. Do not unpause it by hand: its files may be gone.")
	case len(running.Contain.Jobs) > 0 && running.Contain.Jobs[0].State == incident.Paused:
		c, wait := running.Contain.Jobs[0], "Wait: it goes on once there is room."
		if c.GivenUp {
			wait = "Wait: it is given up, and crater ends it within 5 minutes."
		}
		d.add("contain", GradeWarning, fmt.Sprintf("%s is paused, and %s", c.Name(), c.Wrote()), wait)
	case !d.cfg.Contain.Enabled:
		d.ok("contain", "off, so a job that fills a disk is only reported")
	case d.hasWorkspace():
		d.ok("contain", "a job that fills a disk "+will+" given up")
	}

	const name = "fence"
	agent := d.container(ctx, d.cfg.Docker.Agent)
	first := d.look.Agent
	switch stage := running.Fence.Stage; {
	case stage.OutOfService():
		d.add(name, GradeFault, "the agent was stopped, since "+running.Fence.Reason, "Mend that and run `crater-sidecar unfence`, or replace the host.")
	case stage == "" && first.Suspended():
		d.add(name, GradeFault, "the agent is suspended, and the daemon is not seeing to it", "Start the daemon, or run `crater-sidecar unfence`.")
	case !d.cfg.Fence.Enabled:
		d.ok(name, "off, so a host with a full or dead disk goes on failing jobs")
	case agent.Running && engine.WorkspaceAt(config.WorkspacePath(d.cfg)).ServesAnother(agent.Listed):
		d.add(name, GradeWarning, agent.Name+" mounts another workspace, so it is never stopped", "Correct workspace.path or docker.agent.")
	case agent.Running && first.ID == "":
		d.add(name, GradeWarning, "the processes of "+agent.Name+" cannot be seen, so it is never stopped and no job is paused",
			"Run as root, in the PID namespace of the engine's host.")
	default:
		d.ok(name, "an agent that can only fail jobs "+will+" stopped")
	}
}
