package status

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// Counts are sums since the daemon started. Their keys come from fixed sets.
type Counts struct {
	// Incidents are counted when first announced, and again if their cause changes.
	Incidents    map[crater.Cause]int                  `json:"incidents,omitempty"`
	Jobs         map[crater.Cause]map[crater.Blame]int `json:"jobs,omitempty"`
	Prunes       map[incident.Resource]int             `json:"prunes,omitempty"`
	FailedPrunes map[incident.Resource]int             `json:"failed_prunes,omitempty"`
	FreedBytes   map[incident.Resource]uint64          `json:"freed_bytes,omitempty"`
	// WouldSave counts a dry run's failed jobs that a live daemon would have saved. It is an estimate.
	WouldSave map[incident.Remedy]int `json:"would_save,omitempty"`
	Peaks     []tally.Peak            `json:"peaks,omitempty"`
	tally.Counts
}
