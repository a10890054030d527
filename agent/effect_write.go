package agent

import (
	"context"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

// tryWrite's reading reaches the policy through the probe.
func (r *runner) tryWrite(e effect.TryWrite) {
	s := r.services[slices.IndexFunc(r.services, func(s *service) bool { return s.resource == e.Engine })]
	r.tasks.start(func(ctx context.Context) {
		s.Write.Sample(ctx)
		r.tasks.post(func() { r.run(r.judge.WriteDone(time.Now(), e.Engine)) })
	})
}
