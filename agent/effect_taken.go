package agent

import (
	"context"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

func (r *runner) listTaken(e effect.ListTaken) {
	usable := r.workspaceDir().usable
	r.tasks.start(func(context.Context) {
		var crates []string
		if usable {
			crates = r.workspace.Taken(e.From, e.To)
		}
		r.tasks.post(func() { r.run(r.judge.Downloaded(time.Now(), crates)) })
	})
}
