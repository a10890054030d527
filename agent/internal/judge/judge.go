// Package judge checks what the logs say against what the probes read, and says
// when an engine, a log or the workspace cannot be used. It does no I/O and reads
// no clock: the time, updates and readings go in, and effects come out.
package judge

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Readings are the latest readings of the host.
type Readings struct {
	snapshot.Host
	// Fenced reports that the daemon has stopped the agent, whose log has therefore ended.
	Fenced bool
	// Kills and Memory cover probes.History, oldest first.
	Kills  []probes.Kill
	Memory []probes.Reading[probes.Memory]
	// DiskHistory and EngineHistory do too. They cost more to gather, and are looked at
	// only when FindingsDue says so.
	DiskHistory   []DiskHistory
	EngineHistory []incident.Reading
}

// deadDisk returns a disk that takes no writes, if there is one.
func (r Readings) deadDisk() (disk incident.Reading, found bool) {
	if i := slices.IndexFunc(r.Disks, snapshot.Disk.Dead); i >= 0 {
		return r.Disks[i].WriteReading(), true
	}
	return disk, false
}

// fullDisk returns a disk of the engines', or else of the workspace's, on which nothing more can be written.
func (r Readings) fullDisk(ofEngine bool) (disk incident.Reading, found bool) {
	for _, d := range r.Disks {
		if d.Full() && (ofEngine && d.Engine || !ofEngine && d.Workspace) {
			return incident.DiskReading(d.Resource, d.Path, d.Reading), true
		}
	}
	return disk, false
}

// Source is a log that is followed.
type Source struct {
	Name string
	// InDocker is set for a container's log.
	InDocker bool
}

// Judge holds what is known of one host's logs and engines. One goroutine uses it.
type Judge struct {
	out effect.Queue

	sources    []*sourceState
	experiment string
	// dockerFullAt is when an engine's disk was last seen full.
	dockerFullAt time.Time
	// pending holds updates in order until the probes can judge them. Their
	// positions wait with them, so that none is stored ahead of its jobs.
	pending []pendingUpdate
	seen    recentIDs
	// killsSeen is the time before which every kill has been reported.
	killsSeen time.Time
	// guessProvedAt is when a guess at a sandbox last proved right.
	guessProvedAt time.Time
	// givenUp holds the sandboxes of the jobs that were last given up.
	givenUp   []string
	unseen    unseenState
	removed   removedState
	outcomes  outcomeState
	trials    trialState
	engines   []*engineState
	workspace workspaceState
	fences    fenceHistory
}

// New returns a judge that has already seen the findings with the given IDs.
func New(now time.Time, sources []Source, engines []incident.Resource, seen []string) *Judge {
	j := &Judge{killsSeen: now}
	j.outcomes.exitsSeen = now
	for _, s := range sources {
		j.sources = append(j.sources, &sourceState{Source: s})
	}
	for _, resource := range engines {
		j.engines = append(j.engines, &engineState{resource: resource})
	}
	for _, id := range seen {
		j.seen.add(id)
	}
	return j
}

// checks are what every step looks at, in order.
var checks = []func(*Judge, time.Time, Readings){
	(*Judge).checkEngines, (*Judge).checkWorkspace, (*Judge).checkSources, (*Judge).checkKills, (*Judge).checkFindings,
	(*Judge).checkUnseen, (*Judge).checkMisses, (*Judge).checkExits, (*Judge).checkTrial,
}

// Step acts on the latest readings.
func (j *Judge) Step(now time.Time, r Readings) []effect.Effect {
	j.fences.note(now, r.Fenced)
	r.Exits = slices.DeleteFunc(slices.Clone(r.Exits), j.fences.outlivedAgent)
	for _, check := range checks {
		check(j, now, r)
	}
	return j.out.Take()
}

func (j *Judge) report(now time.Time, c *condition.Condition, resource incident.Resource, facts condition.Facts) {
	j.out.Add(effect.Report{At: now, Condition: c, Resource: resource, Facts: facts})
}

// onset is when something went wrong, and zero while all is well.
type onset struct{ at time.Time }

// update notes whether it is wrong now, and reports whether that has just begun.
func (o *onset) update(now time.Time, wrong bool) (began bool) {
	began = wrong && o.at.IsZero()
	if began {
		o.at = now
	} else if !wrong {
		o.at = time.Time{}
	}
	return began
}
