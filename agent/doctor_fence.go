package agent

import (
	"context"
	"fmt"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// writes finds a disk that shows room and takes no writes.
func (d *doctor) writes(ctx context.Context, running status.Status) {
	for _, f := range d.filesystems() {
		if !f.usable {
			continue
		}
		r := d.writeProbe(&f.watchedDir, true).Sample(ctx)
		for _, seen := range running.Disks { // only the daemon makes real writes
			if seen.Resource == f.resource && seen.Write.Unwritable() {
				r.State, r.Error = seen.Write, seen.WriteError
			}
		}
		if r.State.Unwritable() {
			d.add(f.resource.Name(), GradeFault, fmt.Sprintf("%s is %s: %s", f.path, r.State, r.Error), "Read the kernel's log, and repair the filesystem or replace the host.")
		}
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
	switch {
	case len(running.Contain.Jobs) > 0 && !running.DryRun:
		c := running.Contain.Jobs[0]
		d.add("contain", GradeWarning, fmt.Sprintf("%s is paused: it %s", c.Name(), c.Wrote()), "Wait: crater ends it within 5 minutes, and its space is then freed.")
	case !d.cfg.Contain.Enabled:
		d.ok("contain", "off, so one job can fill a disk")
	case d.hasWorkspace():
		d.ok("contain", "a job that would fill a disk "+will+" paused")
	}

	const name = "fence"
	agent := agentDetails(ctx, d.cfg.Docker.Host, d.cfg.Docker.Agent)
	first := process.Container{ID: agent.ID, PID: agent.PID}
	switch stage := running.Fence.Stage; {
	case stage == incident.Fenced || stage == incident.Stopping:
		d.add(name, GradeFault, "the agent was stopped, since "+running.Fence.Reason, "Mend that and run `crater-sidecar unfence`, or replace the host.")
	case stage == "" && first.Suspended():
		d.add(name, GradeFault, "the agent is suspended, and the daemon is not seeing to it", "Start the daemon, or run `crater-sidecar unfence`.")
	case !d.cfg.Fence.Enabled:
		d.ok(name, "off, so a host with a full or dead disk goes on failing jobs")
	case agent.Running && engine.WorkspaceAt(config.WorkspacePath(d.cfg)).ServesAnother(agent.Listed):
		d.add(name, GradeWarning, agent.Name+" mounts another workspace, so it is never stopped", "Correct workspace.path or docker.agent.")
	case agent.Running && !first.Alive():
		d.add(name, GradeWarning, "the processes of "+agent.Name+" cannot be seen, so it is never stopped and no job is paused",
			"Run as root, in the PID namespace of the engine's host.")
	default:
		d.ok(name, "an agent that can only fail jobs "+will+" stopped")
	}
}
