package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Saved is what the ledger keeps for the policy. Its JSON is a stored format.
type Saved struct {
	// DryRun is the mode that the episodes began in. The daemon sets it.
	DryRun bool                             `json:"dry_run"`
	Disks  map[incident.Resource]savedGuard `json:"disks"`
	Jobs   []*containment                   `json:"jobs,omitempty"`
	Fence  *fenceState                      `json:"fence,omitempty"`
}

type savedGuard struct {
	Episode *episode  `json:"episode,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
	// Paused is where release 0.2.0 kept Jobs.
	Paused []*containment `json:"paused,omitempty"`
}

// New carries on from the last Save. dryRun is the present mode, a change of which ends every episode.
func New(settings Settings, saved Saved, dryRun bool) *Policy {
	p := &Policy{guards: map[incident.Resource]*Guard{}, jobs: saved.Jobs}
	p.Configure(settings)
	if saved.Fence != nil {
		p.fence = *saved.Fence
	}
	for disk, old := range saved.Disks {
		p.Of(disk).episodeEnded = old.Ended
		if saved.DryRun == dryRun {
			p.Of(disk).episode = old.Episode
		}
		for _, c := range old.Paused {
			c.Disk, c.NoResume, c.ByJobs = disk, c.Record.Emptied, true
			if c.Record.State == incident.Paused {
				p.jobs = append(p.jobs, c)
			}
		}
	}
	return p
}

// Save returns what must outlive a restart. Store it with the effects so far.
func (p *Policy) Save() Saved {
	saved := Saved{Disks: map[incident.Resource]savedGuard{}}
	saved.Jobs = slices.DeleteFunc(slices.Clone(p.jobs), func(c *containment) bool { return c.declined })
	for disk, g := range p.guards {
		saved.Disks[disk] = savedGuard{Episode: g.episode, Ended: g.episodeEnded}
	}
	if f := &p.fence; f.Stage != "" && !f.declined && !f.found {
		saved.Fence = f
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
