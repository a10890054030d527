package agent

import (
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/guard"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func TestGuardsThatWereNotStoredAreMigrated(t *testing.T) {
	ran := incident.Incident{Resource: incident.WorkspaceDisk, State: incident.Open, Stuck: true}
	for value, wantStuck := range map[string]bool{
		`{"told":{},"flaps":{}}`: true,
		`{"told":{},"flaps":{},"guards":{"dry_run":false,"disks":{}}}`: false,
	} {
		saved := loadPolicy(ledger.Stored{Incidents: []incident.Incident{ran}, Values: map[string][]byte{"book": []byte(value)}})
		if stuck := guard.New(guard.Settings{}, *saved.Guards, false).Of(incident.WorkspaceDisk).Stuck(); stuck != wantStuck {
			t.Errorf("from %s, stuck is %t", value, stuck)
		}
	}
}
