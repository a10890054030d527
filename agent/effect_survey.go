package agent

import (
	"context"
	"path/filepath"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/usage"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

func (r *runner) survey(e effect.Survey) {
	f := r.disk(e.Disk)
	survey := usage.Survey{Path: f.path, Disk: f.disk, Reserves: f.reserves(), Workers: r.judge.Workers(), Writers: r.writers()}
	if f.has(crater.AreaDocker) && r.docker != nil {
		survey.Engine = r.docker.Explain
	}
	if f.has(crater.AreaWorkspace) {
		survey.Workspace, survey.Targets = r.workspaceDir().path, r.workspace.Targets()
	}
	r.tasks.start(func(ctx context.Context) {
		survey.Run(ctx, func(found incident.Survey) {
			r.tasks.post(func() {
				r.tracker.RecordLargest(e.Disk, found)
				if !found.Interim {
					r.book.AddSurvey(e.Disk, found)
					r.policy.Of(e.Disk).SurveyDone()
				}
			})
		})
	})
}

// writers says which job wrote what, as far as that has been measured.
func (r *runner) writers() (writers []usage.Writer) {
	for slot, job := range r.book.TargetWriters() {
		writers = append(writers, usage.Writer{Crate: job.Crate, Path: filepath.Join(r.workspaceDir().path, slot.Dir(), rustwide.Target), Bytes: job.TargetBytes})
	}
	for _, job := range r.seen.Jobs {
		crate := r.judge.JobIn(string(job.Slot), job.Created).Crate
		for _, use := range job.Uses {
			switch use.Place {
			case incident.InLayer:
				writers = append(writers, usage.Writer{Crate: crate, Path: use.Path, Alone: true})
			case incident.InLog:
				writers = append(writers, usage.Writer{Crate: crate, Path: filepath.Dir(use.Path), Alone: true})
			}
		}
	}
	return writers
}
