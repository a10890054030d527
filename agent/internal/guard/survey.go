package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
)

// checkSurvey asks what fills the disk: once in an episode, and again when the
// disk is stuck. The first waits for a pass, so that it never delays a rescue.
func (g *Guard) checkSurvey(now time.Time) {
	e, r := g.episode, g.reading
	serious := e.Full || e.Stuck || e.held >= condition.JobsHeld.Grace
	switch {
	case g.surveying:
		return
	case !g.stuckSince.IsZero() && e.surveyedAt.Before(g.stuckSince):
	case !e.surveyedAt.IsZero() || g.task != noTask || (r.prunable() && !e.pruned && r.Disk.Value.Used() > r.Levels.Low):
		return
	case !serious && !r.Engine: // the workspace holds millions of files
		return
	}
	g.surveying, e.surveyedAt = true, now
	g.out.Add(effect.Survey{Disk: g.disk})
}

// SurveyDone takes the end of a Survey.
func (g *Guard) SurveyDone() { g.surveying = false }
