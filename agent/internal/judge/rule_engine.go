package judge

import (
	"fmt"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// ruleOnEngine judges a finding against Docker by the recent readings of Docker and
// containerd, oldest first. An engine that answers and writes can still fail a
// job, so such a finding is never refuted.
func ruleOnEngine(readings []incident.Reading) ruling {
	r := ruling{
		Condition: condition.DockerFailedJob, Resource: incident.DockerEngine,
		Verdict: incident.Unconfirmed, Blame: crater.BlameHost, Severity: incident.Warning,
	}
	if len(readings) == 0 {
		r.Reason = "no probe watches Docker"
		return r
	}
	for _, reading := range slices.Backward(readings) {
		// A socket that we may not open says nothing of the engine.
		if reading.State != probes.StateOK && reading.State != probes.StateDenied {
			r.Verdict, r.Resource, r.Severity = incident.Confirmed, reading.Resource, incident.Critical
			r.Reason = fmt.Sprintf("the probe found %s %s", reading.Resource.Name(), reading.State)
			r.Readings = []incident.Reading{reading}
			if reading.Resource == incident.Containerd {
				r.Condition = condition.ContainerdFailedJob
			}
			return r
		}
	}
	r.Reason, r.Readings = "the probes found no fault in the engine", readings[len(readings)-1:]
	return r
}
