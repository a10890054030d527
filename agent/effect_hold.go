package agent

import "github.com/crater-sidecar/crater-sidecar/agent/internal/effect"

func (r *runner) setHold(e effect.Hold) {
	r.counter.AddHeld(e.Held)
	if e.On {
		r.hold.Renew()
	} else {
		r.hold.End()
	}
}
