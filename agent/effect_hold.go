package agent

import (
	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

func (r *runner) setHold(e effect.Hold) {
	if e.Held > 0 {
		r.book.Add(tally.Counts{HeldSeconds: e.Held.Seconds()})
	}
	if e.On {
		r.hold.Renew()
	} else {
		r.hold.End()
	}
}
