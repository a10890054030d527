package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// emptyAfter is how long a pass and the reserve get to make room first.
const emptyAfter = time.Second

// mustEmpty reports a paused job whose space the others cannot do without. The only
// step left would be a fence, after which crater would hand the crate to the next host.
func (g *Guard) mustEmpty(now time.Time, c *containment, job Job) bool {
	since := g.contain.cramped.since
	if !g.settings.ContainEnabled || g.settings.DryRun || since.IsZero() || !job.Command || g.shareOf(job.Taken) < smallJob {
		return false
	}
	// One job's space may be enough.
	another := now.Sub(g.contain.freedAt) < emptyAfter && !c.Record.Emptied
	return !another && now.Sub(since) >= emptyAfter && now.Sub(c.Record.At) >= emptyAfter
}

// empty frees a paused job's space ahead of its time-out, which is then certain. It is
// repeated, since an open file gives up its space only once the pass has unlinked it.
func (g *Guard) empty(now time.Time, c *containment) {
	if !c.Record.Emptied {
		c.Record.Emptied, g.contain.freedAt = true, now
		g.reportContainment(now, c)
	}
	c.busy = true
	g.out.Add(effect.EmptyJob{Disk: g.disk, Sandbox: c.Record.Sandbox})
}

// JobEmptied takes the end of an EmptyJob, and what it freed in the sandbox itself.
func (g *Guard) JobEmptied(now time.Time, sandbox string, bytes uint64) []effect.Effect {
	c := g.settle(now, sandbox)
	if bytes > 0 {
		g.passes.removedAt = now
		g.out.Add(effect.RecordAction{Resource: g.disk, Cause: incident.DiskPressure, Freed: true, Action: incident.Action{
			At: now, Kind: incident.SandboxFiles, What: c.Record.Name(), Why: "it is paused for good, and the other jobs need the room", Bytes: bytes,
		}})
	}
	return g.out.Take()
}

// holdsPausedSpace reports a paused job that has yet to give up its space.
func (g *Guard) holdsPausedSpace() bool {
	return g.settings.ContainEnabled && slices.ContainsFunc(g.reading.Jobs, func(job Job) bool {
		return g.containmentOf(job.Sandbox) != nil && g.shareOf(job.Taken) >= smallJob
	})
}
