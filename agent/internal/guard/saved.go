package guard

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Saved is what the ledger keeps for the guards. Its JSON is a stored format.
type Saved struct {
	DryRun bool                             `json:"dry_run"`
	Disks  map[incident.Resource]savedGuard `json:"disks"`
	Fence  *fenceState                      `json:"fence,omitempty"`
}

type savedGuard struct {
	Episode *episode       `json:"episode,omitempty"`
	Ended   time.Time      `json:"ended,omitzero"`
	Paused  []*containment `json:"paused,omitempty"`
}

// New carries on from the last Save. A change of dry_run ends every episode.
func New(settings Settings, saved Saved) *Set {
	s := &Set{guards: map[incident.Resource]*Guard{}, engines: map[incident.Resource]engineState{}}
	s.Configure(settings)
	if saved.Fence != nil {
		s.fence = *saved.Fence
	}
	for disk, old := range saved.Disks {
		s.Of(disk).episodeEnded = old.Ended
		if !saved.DryRun || settings.DryRun { // a real pause must be seen through
			s.Of(disk).contain.jobs = old.Paused
		}
		if saved.DryRun == settings.DryRun {
			s.Of(disk).episode = old.Episode
		}
	}
	return s
}

// Save returns what must outlive a restart. Store it with the effects so far.
func (s *Set) Save() Saved {
	saved := Saved{DryRun: s.settings.DryRun, Disks: map[incident.Resource]savedGuard{}}
	for disk, g := range s.guards {
		saved.Disks[disk] = savedGuard{Episode: g.episode, Ended: g.episodeEnded, Paused: g.contain.jobs}
	}
	if s.fence.stopped() {
		saved.Fence = &s.fence
	}
	return saved
}

// Migrate returns what Save would have for a ledger of release 0.1.0, which kept
// this state only in its incidents. They are oldest first.
func Migrate(stored []incident.Incident) Saved {
	saved := Saved{Disks: map[incident.Resource]savedGuard{}}
	for _, in := range stored {
		if !incident.AboutSpace(in) {
			continue
		}
		old := savedGuard{Ended: in.ResolvedAt}
		if in.State == incident.Open {
			saved.DryRun = in.DryRun
			old.Episode = &episode{Full: in.Cause == crater.CauseDiskFull, Stuck: in.Stuck, CommandRan: incident.Did(in, incident.Command)}
		}
		saved.Disks[in.Resource] = old
	}
	return saved
}
