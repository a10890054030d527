//go:build vm

package guest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// startDaemon returns once the daemon has found the agent and made its reserves.
func startDaemon(t *testing.T) {
	t.Helper()
	run(t, "systemctl", "start", "crater-sidecar")
	awaitStatus(t, "the agent and the reserves", func(s status.Status) bool {
		return s.Fence.AgentFound && !slices.ContainsFunc(s.Disks, func(d status.DiskStatus) bool { return d.SameAs == "" && d.ReserveBytes == 0 })
	})
}

func awaitStatus(t *testing.T, what string, match func(status.Status) bool) (status status.Status) {
	t.Helper()
	config, err := config.Load("", config.Overrides{})
	rigtest.Check(t, err)
	await(t, what, func() bool {
		status, err = agent.ReadStatus(t.Context(), config)
		return err == nil && match(status)
	})
	return status
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// awaitAlert waits for a delivery that match accepts.
func (h host) awaitAlert(t *testing.T, what string, match func(incident.Incident) bool) (in incident.Incident) {
	t.Helper()
	await(t, "an alert of "+what, func() bool {
		for _, event := range h.receiver.Events() {
			if in = decode[incident.Incident](t, event.Data); match(in) {
				return true
			}
		}
		return false
	})
	return in
}

// records returns the ledger. It is polled, and starting a program takes seconds here.
func records(t *testing.T) (all []incident.Incident) {
	t.Helper()
	config, err := config.Load("", config.Overrides{})
	rigtest.Check(t, err)
	rigtest.Check(t, agent.ReadIncidents(t.Context(), config, incident.Filter{}, func(in incident.Incident) error {
		all = append(all, in)
		return nil
	}))
	return all
}

// awaitRecord waits for an incident in the ledger that match accepts.
func awaitRecord(t *testing.T, what string, match func(incident.Incident) bool) (in incident.Incident) {
	t.Helper()
	await(t, "a record of "+what, func() bool {
		for _, in = range records(t) {
			if match(in) {
				return true
			}
		}
		return false
	})
	return in
}

// freed matches an incident in which removing things of this kind gave back at least so much.
func freed(kind incident.Kind, least uint64) func(incident.Incident) bool {
	return func(in incident.Incident) bool {
		return slices.ContainsFunc(in.Totals, func(total incident.Total) bool { return total.Kind == kind && total.Bytes >= least })
	}
}

func retryList(t *testing.T) []string {
	t.Helper()
	return strings.Fields(sh(t, "crater-sidecar retry-list 2>/dev/null"))
}

// wantInService checks that the daemon never died or fenced, and that it sees a new job, which passes.
func (h host) wantInService(t *testing.T) {
	t.Helper()
	before := awaitStatus(t, "the agent to be at work", func(s status.Status) bool { return s.Fence.AgentFound && s.Fence.Stage == "" && !s.Hold.On })
	if restarts := run(t, "systemctl", "show", "--value", "--property", "NRestarts", "crater-sidecar"); restarts != "0" || before.Counts.Fences > 0 {
		t.Errorf("the daemon was restarted %s times, and fenced %d times", restarts, before.Counts.Fences)
	}
	j := h.newJob(t, 7, "next", containerPerCommand, productionLimit)
	if err := j.start(t, "echo done >/tmp/file; echo done >"+sandboxTarget+"/file").wait(t); err != nil {
		t.Errorf("a new job failed: %v", err)
	}
	j.remove(t)
	awaitStatus(t, "the new job's log", func(s status.Status) bool {
		return slices.ContainsFunc(s.Workers, func(w crater.Worker) bool { return w.Crate == j.crate })
	})
}
