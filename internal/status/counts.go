package status

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Counts are sums since the daemon started. Their keys come from fixed sets.
type Counts struct {
	// Incidents are counted when first announced, and again if their cause changes.
	Incidents    map[crater.Cause]int                  `json:"incidents,omitempty"`
	Jobs         map[crater.Cause]map[crater.Blame]int `json:"jobs,omitempty"`
	Removed      []incident.Total                      `json:"removed,omitempty"`
	Prunes       map[incident.Resource]int             `json:"prunes,omitempty"`
	FailedPrunes map[incident.Resource]int             `json:"failed_prunes,omitempty"`
	FreedBytes   map[incident.Resource]uint64          `json:"freed_bytes,omitempty"`
	HeldSeconds  float64                               `json:"held_seconds"`
	// CraterPurges counts the times that crater deleted all caches and builds for lack of space.
	CraterPurges int `json:"crater_purges"`
	// Contained counts the times that a job was paused, and Fences that the agent was stopped.
	Contained    int                           `json:"contained"`
	Fences       int                           `json:"fences"`
	Trials       map[incident.TrialOutcome]int `json:"trials,omitempty"`
	TrialSeconds float64                       `json:"trial_seconds"`
}
