package running

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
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

// measure touches only the fields that never change.
func (g *gauge) measure(ctx context.Context, walks *tree.Meter, pids []int) (space plan.Space) {
	if parent, err := tree.Open(filepath.Dir(g.path)); err == nil {
		taken := walks.MeasureChanged(ctx, parent, filepath.Base(g.path), g.since)
		parent.Close()
		space = plan.Space{Bytes: float64(taken.Bytes), Inodes: float64(taken.Inodes)}
	}
	for _, f := range (Use{Place: g.place, Device: g.device}).Unlinked(pids) {
		space = space.Plus(plan.Space{Bytes: float64(f.Bytes), Inodes: 1})
	}
	return space
}

// Unlinked returns the open files with no name that a job's processes have in this place.
func (u Use) Unlinked(pids []int) []process.OpenFile {
	if u.Place == incident.InLog {
		return nil
	}
	return slices.DeleteFunc(process.Unlinked(pids), func(f process.OpenFile) bool {
		return f.InLayer != (u.Place == incident.InLayer) || (!f.InLayer && f.Device != u.Device)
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
