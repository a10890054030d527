package agent

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/book"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// stuckAfter gives running jobs a chance to end and release what they pin.
	stuckAfter = 10 * time.Second
	// stalledAfter is how long a pass may remove nothing before it counts as a miss.
	stalledAfter = time.Minute
	// lastWords lets the alert and the record out before a command that may
	// well turn the host off.
	lastWords    = 3 * time.Second
	commandLimit = 5 * time.Minute
)

// checkStuck says, once, that pruning cannot cure a disk, and in time runs the
// operator's command.
func (d *daemon) checkStuck(ctx context.Context, now time.Time, f filesystem, page *book.Page) {
	g := d.guardOf(f.resource)
	missed := g.passes.misses > 0 || !f.usable || (g.busy && now.Sub(g.progress) > stalledAfter)
	if g.overSince.IsZero() || !missed || now.Sub(g.overSince) < stuckAfter {
		if g.overSince.IsZero() && page.Stuck {
			page.Stuck, page.Next = false, ""
			page.Touch()
		}
		g.stuckSince = time.Time{}
		return
	}
	if g.stuckSince.IsZero() {
		g.stuckSince = now
	}
	if !g.survey.doneSince(page, g.stuckSince) {
		return // the alert should name the largest folders
	}
	if !page.Stuck {
		page.Stuck, page.Next = true, d.advice(f)
		page.Raise(incident.Warning)
		page.Touch()
	}
	if f.disk.Full() {
		page.Raise(incident.Critical)
	}
	if command := d.cfg.Stuck.Command; len(command) > 0 && f.usable && !page.Did(incident.Command) && now.Sub(g.stuckSince) >= d.cfg.Stuck.After.Duration {
		d.runStuckCommand(ctx, now, page, command)
	}
}

func (d *daemon) advice(f filesystem) string {
	const what = "Pruning cannot bring the disk under its high mark"
	switch g := d.guardOf(f.resource); {
	case !f.usable:
		return fmt.Sprintf("Nothing is pruned there, since %s. Correct workspace.path, or free space by hand.", d.site.problem)
	case g.passes.failure != "":
		return fmt.Sprintf("%s: %s. Mend that, or free space by hand.", what, g.passes.failure)
	case g.busy && g.passes.misses == 0:
		return what + ": it is waiting, most likely for cargo's lock. Look for a stalled cargo on the host."
	}
	return what + ". Free space in the largest folders by hand, or replace the host."
}

// runStuckCommand records the step before it takes it, so that a restart does
// not take it again. The arguments may hold a token, and are never shown.
func (d *daemon) runStuckCommand(ctx context.Context, now time.Time, page *book.Page, command []string) {
	action := incident.Action{
		At: now, Kind: incident.Command, What: command[0], DryRun: d.cfg.DryRun,
		Why: fmt.Sprintf("the disk has been stuck for %s", d.cfg.Stuck.After),
	}
	page.AddAction(action)
	if d.cfg.DryRun {
		return
	}
	d.log.Warn("running the command for a stuck disk", "program", command[0], "id", page.ID)
	env := append(os.Environ(), "CRATER_SIDECAR_INCIDENT="+page.ID, "CRATER_SIDECAR_RESOURCE="+string(page.Resource), "CRATER_SIDECAR_HOST="+page.Host)
	d.tasks.Go(func() {
		pause.For(ctx, lastWords)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandLimit) // it is on record as run
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Env = env
		if err := cmd.Run(); err != nil {
			d.log.Error("the command for a stuck disk failed, and is not run again", "program", command[0], "error", err)
			action.At, action.Error = time.Now(), err.Error()
			d.post(func(context.Context) {
				page.Next = fmt.Sprintf("stuck.command failed (%s), so a person must free space or replace the host.", action.Error)
				page.AddAction(action)
			})
		}
	})
}
