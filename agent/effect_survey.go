package agent

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/usage"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func (r *runner) survey(e effect.Survey) {
	f := r.disk(e.Disk)
	survey := usage.Survey{Path: f.path, Disk: f.disk, Reserves: f.reserves(), Workers: r.judge.Workers()}
	if f.has(crater.AreaDocker) && r.docker != nil {
		survey.Engine = r.docker.Explain
	}
	if f.has(crater.AreaWorkspace) {
		survey.Workspace = r.workspaceDir().path
		for _, t := range r.workspace.Targets() {
			survey.Targets = append(survey.Targets, usage.Target{Slot: t.Slot, Bytes: t.Bytes, Inodes: t.Inodes, At: t.At})
		}
	}
	r.tasks.start(func(ctx context.Context) {
		survey.Run(ctx, func(found incident.Survey) {
			r.tasks.post(func() {
				r.tracker.RecordLargest(e.Disk, found)
				if !found.Interim {
					r.policy.Of(e.Disk).SurveyDone()
				}
			})
		})
	})
}
