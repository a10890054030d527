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
				"Read `dmesg`, and repair the filesystem or replace the host.")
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

func (d *doctor) contain(running status.Status) {
	switch paused := slices.IndexFunc(d.seen.Jobs, func(job snapshot.Job) bool { return job.Paused }); {
	case paused >= 0 && running.PID == 0:
		d.add("contain", GradeFault, fmt.Sprintf("the job in %s is paused, and the daemon is not running", d.seen.Jobs[paused].Slot),
			"Start the daemon. Do not unpause it by hand: its files may be gone.")
	case len(running.Contain.Jobs) > 0 && running.Contain.Jobs[0].State == incident.Paused:
		c, wait := running.Contain.Jobs[0], "Wait: the daemon resumes it once there is room, or ends it if under 2% of the disk stays free."
		if c.GivenUp {
			wait = "Wait: crater times it out within 5 minutes. Do not unpause it: its files may be gone."
		}
		d.add("contain", GradeWarning, fmt.Sprintf("%s is paused: it %s", c.Name(), c.Wrote()), wait)
	case !d.cfg.Contain.Enabled:
		d.ok("contain", "off, so a job that fills a disk is only reported")
	case !d.hasWorkspace():
	case d.cfg.DryRun || running.DryRun:
		d.ok("contain", "dry run, so a job that fills a disk is only reported")
	default:
		d.ok("contain", "a job that fills a disk to over 98% will be paused, and ended if pruning frees too little")
	}
}

func (d *doctor) fence(ctx context.Context, running status.Status) {
	const name = "fence"
	agent := d.container(ctx, d.cfg.Docker.Agent)
	first := d.look.Agent
	switch stage := running.Fence.Stage; {
	case stage.OutOfService():
		d.add(name, GradeFault, "the agent was stopped, because "+running.Fence.Reason, "Fix that and run `crater-sidecar unfence`, or replace the host.")
	case stage == "" && first.Suspended():
		d.add(name, GradeFault, "the agent is suspended, and no daemon will resume it", "Start the daemon, or run `crater-sidecar unfence`.")
	case !d.cfg.Fence.Enabled:
		d.ok(name, "off, so a host with a full or dead disk goes on failing jobs")
	case agent.Running && engine.WorkspaceAt(config.WorkspacePath(d.cfg)).ServesAnother(agent.Listed):
		d.add(name, GradeWarning, agent.Name+" mounts another workspace, so the daemon cannot fence this host", "Correct workspace.path or docker.agent.")
	case agent.Running && first.ID == "":
		d.add(name, GradeWarning, "the processes of "+agent.Name+" cannot be seen, so the daemon cannot fence this host or pause a job",
			"Run as root, in the PID namespace of the engine's host.")
	case d.cfg.DryRun || running.DryRun:
		d.ok(name, "dry run, so a host on which every new job would fail is only reported")
	default:
		d.ok(name, "the agent will be stopped if every new job would fail")
	}
}
