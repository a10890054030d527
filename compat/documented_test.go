package compat

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// The fields of docs/reference.md that tests act on, as a user's program would declare them.
type (
	statusJSON struct {
		At        time.Time
		StartedAt time.Time `json:"started_at"`
		Disks     []struct {
			ReserveBytes int64 `json:"reserve_bytes"`
		}
		Engines   []struct{ Error string }
		Workers   []struct{}
		Incidents []incidentJSON
		LastPrune *struct{} `json:"last_prune"`
		Counts    struct{ Incidents map[string]int }
		Receivers []struct{ Queued int }
		Fence     struct {
			Stage, Since, Reason string
			AgentFound           bool `json:"agent_found"`
		}
	}

	incidentJSON struct {
		ID, State, Cause, Summary, Reason string
		OpenedAt                          time.Time `json:"opened_at"`
		Stuck                             bool
		JobCount                          int `json:"job_count"`
		Jobs                              []jobJSON
		Contained                         []step
		Fence                             step
	}

	jobJSON struct {
		ID, Crate, Cause, Toolchain, Experiment, Worker, Source, Path string
		GitDependency                                                 string `json:"git_dependency"`
		Attempts                                                      int
		Evidence                                                      []struct {
			Line int
			Text string
		}
	}

	// step is a pause or a fence.
	step struct {
		At      string `json:"at"`
		State   string `json:"state,omitempty"`
		Sandbox string `json:"sandbox,omitempty"`
		Crate   string `json:"crate,omitempty"`
		Stage   string `json:"stage,omitempty"`
		Reason  string `json:"reason,omitempty"`
	}

	recordJSON struct {
		Type, Instance string
		Incident, Job  struct{ ID string }
		Fence          step
	}
)

func awaitStatus(t *testing.T, s *rig.Sidecar, what string, match func(statusJSON) bool) (text string) {
	t.Helper()
	rigtest.Eventually(t, what, func() bool {
		time.Sleep(100 * time.Millisecond) // each look starts a process
		var err error
		text, err = s.Run(t.Context(), "status", "--json")
		return err == nil && match(decode[statusJSON](t, []byte(text)))
	})
	return text
}
