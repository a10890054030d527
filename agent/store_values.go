package agent

import (
	"bytes"
	"encoding/json"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// The keys of the values that the ledger keeps for the daemon.
const (
	policyKey     = "book"
	agentKey      = "agent"
	dockerKey     = "docker"
	tallyKey      = "tally"
	trialKey      = "trial"
	archiveKey    = "archive"
	rootKeyPrefix = "root/" // then an engine's address
)

// savedPolicy is the value of policyKey. Release 0.1.0 wrote it without Guards.
type savedPolicy struct {
	tracker.Saved
	Guards *guard.Saved `json:"guards"`
}

func loadPolicy(stored ledger.Stored) savedPolicy {
	var saved savedPolicy
	_ = json.Unmarshal(stored.Values[policyKey], &saved) // a new ledger has none
	if saved.Guards == nil {
		saved.Guards = new(guard.Migrate(stored.Incidents))
	}
	return saved
}

// save stores a value with the next changes, if it differs.
func (s *store) save(key string, value []byte) {
	if value == nil || bytes.Equal(s.values[key], value) {
		return
	}
	if s.batch.Values == nil {
		s.batch.Values = map[string][]byte{}
	}
	s.values[key], s.batch.Values[key] = value, value
}

func (s *store) savePosition(source string, position watcher.Position) {
	if s.batch.Positions == nil {
		s.batch.Positions = map[string]watcher.Position{}
	}
	s.batch.Positions[source] = position
}
