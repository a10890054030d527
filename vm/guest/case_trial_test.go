//go:build vm

package guest

import (
	"encoding/json"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// A trial that the unit's own limits failed would fence every host.
func TestATrialJobPassesUnderTheUnit(t *testing.T) {
	h := newHost(t)
	job := h.newJob(t, 0, "good", containerPerCommand, productionLimit).start(t, "true")
	rigtest.Check(t, job.wait(t))
	job.remove(t)
	awaitTrial(t)
	wantNoFence(t)
}

func awaitTrial(t *testing.T) {
	t.Helper()
	var s status.Status
	await(t, "a trial that passes", func() bool {
		rigtest.Check(t, json.Unmarshal([]byte(run(t, "crater-sidecar", "status", "--json")), &s))
		return s.LastTrial.Outcome == incident.TrialPassed
	})
	t.Log(s.LastTrial)
	if s.Counts.Trials[incident.TrialFailed] > 0 {
		t.Errorf("the trials were %v", s.Counts.Trials)
	}
}
