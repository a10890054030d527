package agent

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/usage"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func (r *runner) Survey(e effect.Survey) {
	f := r.disk(e.Disk)
	survey := usage.Survey{Path: f.path, Disk: f.disk, Reserves: f.reserves(), Workers: r.judge.Workers()}
	if f.has(watcher.AreaDocker) && r.docker != nil {
		survey.Engine = r.docker.Explain
	}
	r.tasks.start(func(ctx context.Context) {
		survey.Run(ctx, func(largest []incident.Usage, done bool) {
			r.tasks.post(func() {
				r.tracker.RecordLargest(e.Disk, largest)
				if done {
					r.guards.Of(e.Disk).SurveyDone()
				}
			})
		})
	})
}
