package running

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// restFactor is how many times as long as a walk took a gauge rests after it.
var restFactor = map[plan.Pace]int{plan.Calm: 100, plan.Near: 10, plan.Urgent: 1}

// gauge measures one place in which a job writes. The Meter's mutex guards it.
type gauge struct {
	place  incident.Place
	path   string
	device uint64
	// since is when the job began to write there. What is older is an earlier job's.
	since time.Time

	samples []plan.Sample
	walking bool
	endedAt time.Time
	took    time.Duration
}

func (g *gauge) due(pace plan.Pace) bool {
	return !g.walking && time.Since(g.endedAt) >= time.Duration(restFactor[pace])*g.took
}

// walk touches only the fields that never change.
func (g *gauge) walk(ctx context.Context, walks *tree.Meter, unlinked func() []process.OpenFile) plan.Space {
	space := measure(ctx, walks, g.path, g.since, time.Time{})
	for _, f := range writtenIn(g.place, g.device, g.since, unlinked()) {
		space = space.Plus(plan.Space{Bytes: float64(f.Bytes), Inodes: 1})
	}
	return space
}

// measure sums the files under path that last changed between two times. A zero time is no limit.
func measure(ctx context.Context, walks *tree.Meter, path string, from, to time.Time) plan.Space {
	parent, err := tree.Open(filepath.Dir(path))
	if err != nil {
		return plan.Space{}
	}
	defer parent.Close()
	size := walks.MeasureChanged(ctx, parent, filepath.Base(path), from, to)
	return plan.Space{Bytes: float64(size.Bytes), Inodes: float64(size.Inodes)}
}

// attemptBegan is when a sandbox's attempt began to write to the target. Rustwide makes the source
// before an attempt's first sandbox. With a newer source, or none, it is the sandbox's own time.
func attemptBegan(sourceDir string, c engine.Details) time.Time {
	if source, err := tree.Stat(sourceDir); err == nil && source.Changed.Before(c.Created) {
		return source.Changed
	}
	return c.Created
}

func targetOf(workspace string, slot rustwide.Slot) string {
	return filepath.Join(workspace, slot.Dir(), rustwide.Target)
}

// writtenIn picks, of a job's files with no name, those that it has written in one place.
func writtenIn(place incident.Place, device uint64, since time.Time, files []process.OpenFile) []process.OpenFile {
	return slices.DeleteFunc(slices.Clone(files), func(f process.OpenFile) bool {
		here := place == incident.InLayer && f.InLayer || place == incident.InTarget && !f.InLayer && f.Device == device
		return !here || f.Born.Before(since)
	})
}

func (g *gauge) add(began time.Time, space plan.Space) {
	g.walking, g.endedAt = false, time.Now()
	g.took = g.endedAt.Sub(began)
	if len(g.samples) == 0 { // the job began with nothing
		g.samples = append(g.samples, plan.Sample{At: g.since})
	}
	g.samples = append(g.samples, plan.Sample{At: g.endedAt, Space: space})
	// One sample from before the window stays, to date the first rise in it.
	inWindow := slices.IndexFunc(g.samples, func(s plan.Sample) bool { return g.endedAt.Sub(s.At) < plan.GrowthWindow })
	g.samples = slices.Delete(g.samples, 0, max(inWindow-1, 0))
}
