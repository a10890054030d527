package agent

import (
	"context"
	"os"
	"os/exec"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// commandDelay lets the alert and the record out before a command that may
	// well turn the host off.
	commandDelay = 3 * time.Second
	commandLimit = 5 * time.Minute
)

// runCommand never shows the arguments, which may hold a token.
func (r *runner) runCommand(e effect.RunCommand) {
	command, id := r.cfg.Stuck.Command, r.tracker.DiskIncident(e.Disk)
	r.run(r.policy.Of(e.Disk).CommandStarted(time.Now()))
	r.log.Warn("running the command for a stuck disk", "program", command[0], "id", id)
	env := append(os.Environ(), "CRATER_SIDECAR_INCIDENT="+id, "CRATER_SIDECAR_RESOURCE="+string(e.Disk), "CRATER_SIDECAR_HOST="+r.cfg.Host)
	r.tasks.group.Go(func() { // even while the daemon stops: it is on record as run
		pause.For(r.tasks.ctx, commandDelay)
		if !r.may(e.Needs()) {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Env = env
		if err := cmd.Run(); err != nil {
			r.log.Error("the command for a stuck disk failed, and is not run again", "program", command[0], "error", err)
			r.tasks.post(func() { r.run(r.policy.Of(e.Disk).CommandFailed(time.Now(), err.Error())) })
		}
	})
}
