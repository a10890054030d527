package guard

import (
	"encoding/json"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// saved is what the ledger keeps for the guards.
type saved struct {
	DryRun   bool                           `json:"dry_run"`
	Episodes map[incident.Resource]*episode `json:"episodes"`
}

// New carries on from the last Save. A change of dry_run ends every episode.
func New(settings Settings, lastSaved []byte) *Set {
	s := &Set{guards: map[incident.Resource]*Guard{}}
	s.Configure(settings)
	var old saved
	if json.Unmarshal(lastSaved, &old) == nil && old.DryRun == settings.DryRun {
		for disk, e := range old.Episodes {
			s.Of(disk).episode = e
		}
	}
	return s
}

// Save returns what must outlive a restart. Store it with the effects so far.
func (s *Set) Save() []byte {
	all := saved{DryRun: s.settings.DryRun, Episodes: map[incident.Resource]*episode{}}
	for disk, g := range s.guards {
		if g.episode != nil {
			all.Episodes[disk] = g.episode
		}
	}
	text, _ := json.Marshal(all) // plain data
	return text
}

// Migrate returns what Save would have for a ledger of release 0.1.0, which
// kept this state only in its open incidents.
func Migrate(stored []incident.Incident) []byte {
	s := New(Settings{}, nil)
	for _, in := range stored {
		if in.State == incident.Open && in.Resource.IsDisk() {
			s.settings.DryRun = in.DryRun
			s.Of(in.Resource).episode = &episode{
				Full: in.Cause == watcher.CauseDiskFull, Stuck: in.Stuck,
				CommandRan: slices.ContainsFunc(in.Totals, func(t incident.Total) bool { return t.Kind == incident.Command }),
			}
		}
	}
	return s.Save()
}
