package drill

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// pause is one time that the engine had a sandbox paused.
type pause struct {
	sandbox string
	// to is zero if the sandbox was never resumed.
	from, to time.Time
}

// watchPauses records the engine's pauses once ctx has ended.
func (r *run) watchPauses(ctx context.Context) {
	var out rig.Buffer
	events := r.engine.Command(ctx, "events", "--filter", "event=pause", "--filter", "event=unpause", "--format", "{{.Action}} {{.Actor.ID}} {{.TimeNano}}")
	events.Stdout = &out
	r.background.Go(func() {
		err := events.Run()
		r.locked(func() { r.record.pauses = parsePauses(out.String()) })
		if ctx.Err() == nil {
			r.note("docker events", err)
		}
	})
}

func parsePauses(events string) (pauses []pause) {
	for line := range strings.Lines(events) {
		var action, sandbox string
		var nanos int64
		if _, err := fmt.Sscan(line, &action, &sandbox, &nanos); err != nil {
			continue
		}
		at := time.Unix(0, nanos)
		if action == "pause" {
			pauses = append(pauses, pause{sandbox: sandbox, from: at})
		} else if i := slices.IndexFunc(pauses, func(p pause) bool { return p.sandbox == sandbox && p.to.IsZero() }); i >= 0 {
			pauses[i].to = at
		}
	}
	return pauses
}

// pausesOf lists a job's pauses in order, each with an end. A job's log names its sandboxes.
func (r *record) pausesOf(j job) (pauses []pause) {
	for _, p := range r.pauses {
		if !strings.Contains(j.Output, p.sandbox) {
			continue
		}
		if p.to.IsZero() {
			p.to = j.Ended
		}
		pauses = append(pauses, p)
	}
	return pauses
}
