package guard

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
)

func stuckHost() *fakeHost {
	h := newFakeHost(defaults, 80)
	h.until(h.guard().Stuck)
	return h
}

func TestASurveyIsTakenAgainWhenTheDiskMovesOrItIsOld(t *testing.T) {
	h := stuckHost()
	if wait := next[effect.Survey](h); wait < patience-time.Second || wait > patience+time.Second {
		t.Errorf("a still disk was surveyed again after %s", wait)
	}
	h.fill(77) // a pass frees some, and jobs take it again
	h.step()
	h.fill(80)
	if wait := next[effect.Survey](h); wait < 2*moment-tick || wait > 2*moment+time.Second {
		t.Errorf("a disk that moved was surveyed again after %s", wait)
	}
}

func TestSurveysTakeATenthOfTheTimeAtMost(t *testing.T) {
	h := stuckHost()
	h.fill(85)
	next[effect.Survey](h)
	h.ends = neverEnds[effect.Survey]
	h.run(20 * time.Second)
	h.ends = func(effect.Effect) bool { return true }
	h.fill(90)
	if wait := next[effect.Survey](h); wait < 200*time.Second || wait > 201*time.Second {
		t.Errorf("a survey of 20 s was taken again after %s", wait)
	}
}

func TestARepeatedSurveyKeepsNoIncidentOpen(t *testing.T) {
	h := stuckHost()
	h.ends = neverEnds[effect.Survey]
	h.fill(50)
	if wait := h.until(func() bool { return len(h.Open()) == 0 }); wait > 11*time.Second || count[effect.Survey](h) != 2 {
		t.Errorf("resolved after %s and %d surveys", wait, count[effect.Survey](h))
	}
}
