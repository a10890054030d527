package guard

import (
	"math"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
)

// surveyState is what a guard knows of its latest survey.
type surveyState struct {
	running bool
	// lastRunning is the last step at which it had not ended.
	began, lastRunning time.Time
	used               float64 // the share, as it began
	drifted            bool
}

func (s surveyState) dueAgain(now time.Time) bool {
	rest := max(restFactor*s.lastRunning.Sub(s.began), 2*moment)
	return (s.drifted || now.Sub(s.began) >= patience) && now.Sub(s.lastRunning) >= rest
}

// checkSurvey asks what fills the disk: once in an episode, when the disk is
// stuck, and whenever the answer is out of date. The first waits for a pass, so
// that it never delays a rescue.
func (g *Guard) checkSurvey(now time.Time) {
	e, r, s := g.episode, g.reading, &g.survey
	used := r.Reading.Value.Used()
	s.drifted = s.drifted || math.Abs(used-s.used) >= 2*noise
	serious := e.Full || e.Stuck || e.held >= condition.JobsHeld.Grace
	switch {
	case s.running:
		s.lastRunning = now
		return
	case !g.stuckSince.IsZero() && e.surveyedAt.Before(g.stuckSince):
		g.surveying, e.surveyedAt = true, now
	case g.task != noTask:
		return
	case !e.surveyedAt.IsZero():
		// Nothing waits for a repeat, or a busy disk's incident would never end.
		if !s.dueAgain(now) {
			return
		}
	case r.Prunable() && !e.pruned && used > r.Levels.Low:
		return
	case !serious && !r.Engine: // the workspace holds millions of files
		return
	default:
		g.surveying, e.surveyedAt = true, now
	}
	*s = surveyState{running: true, began: now, lastRunning: now, used: used}
	g.out.Add(effect.Survey{Disk: g.disk})
}

// awaitsSurvey gives up on one that is stuck, as on a hung mount.
func (g *Guard) awaitsSurvey(now time.Time) bool {
	return g.surveying && now.Sub(g.survey.began) < patience
}

// SurveyDone takes the end of a Survey.
func (g *Guard) SurveyDone() { g.surveying, g.survey.running = false, false }
