package guard

import (
	"fmt"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// How long each fault must last for a fence.
const (
	// deadFor is enough for several more readings.
	deadFor = 500 * time.Millisecond
	// A full disk gets as long as a pass needs. Docker's leaked sandboxes go only
	// after a grace.
	workspaceFullFor = 3 * time.Second
	engineFullFor    = 10 * time.Second
	// engineFailsFor outlasts an upgrade of Docker, and ends before the default hold does.
	engineFailsFor = 80 * time.Second
	// A hung engine fails a job only every five minutes, and may merely be slow.
	engineHungFor = 10 * time.Minute
)

const (
	// lastRoom is the share of a disk under which the jobs that a hold let go would fail.
	lastRoom = 0.01
	// A disk with less than roomKept is taken for full this many seconds before it is.
	fullAhead = 1
)

// NoRoom reports a disk on which new jobs would fail.
func NoRoom(d probes.Disk) bool { return 1-d.Writable().Used() < lastRoom }

// fault is a reading by which new jobs would fail.
type fault struct {
	resource incident.Resource
	cause    crater.Cause
	reason   string
	// urgent is set if a job fails in moments, and final once nothing milder will cure it.
	urgent, final bool
}

// spell is when something went wrong, and zero while all is well.
type spell struct{ since time.Time }

// update returns how long it has been wrong.
func (s *spell) update(now time.Time, wrong bool) time.Duration {
	if !wrong {
		s.since = time.Time{}
		return 0
	}
	if s.since.IsZero() {
		s.since = now
	}
	return now.Sub(s.since)
}

// faultState times the faults of one disk.
type faultState struct {
	dead, hung, full spell
	// excusedAt is when a job that had filled the disk was seen to have exited.
	excusedAt time.Time
}

// checkWrites reports a filesystem that takes no writes, whatever room it shows.
func (g *Guard) checkWrites(now time.Time, r Reading) (faults []fault) {
	reading := incident.EngineReading(g.disk, r.Path, r.Write)
	dead := reading.State == probes.StateReadOnly || reading.State == probes.StateBroken
	hung := reading.State == probes.StateHung
	c, lasted := condition.DiskDead, g.faults.dead.update(now, dead)
	if hungFor := g.faults.hung.update(now, hung); hung {
		c, lasted = condition.DiskHung, hungFor
	} else if !dead {
		return nil
	}
	g.out.Add(effect.Report{At: now, Condition: c, Resource: g.disk, Facts: condition.Facts{
		Lasted: lasted, Area: r.Area, Reason: reading.Detail, Readings: []incident.Reading{reading}, DryRun: g.settings.DryRun,
	}})
	return []fault{{
		resource: g.disk, cause: crater.CauseHostFault, reason: fmt.Sprintf("the %s is %s", g.disk.Name(), reading.State),
		urgent: dead, final: lasted >= max(c.Grace, deadFor),
	}}
}

// checkRoom finds a disk that is full or about to be. waiting says whether new jobs
// will wait from now on, for the hold or for crater's purge.
func (g *Guard) checkRoom(now time.Time, r Reading, waiting bool) []fault {
	s := &g.faults
	if !r.Disk.OK() || !r.prunable() {
		s.full.update(now, false)
		return nil
	}
	spent := g.room() < lastRoom
	// A reserve that is given back is no cure.
	noRoom := spent && (r.full() || !s.full.since.IsZero() || !waiting)
	for _, m := range g.measures() {
		noRoom = noRoom || m.room < min(m.share(r.Growth.Rate)*fullAhead, roomKept)
	}
	// Crater's purge is a cure, and suspending the agent would stop it.
	noRoom = noRoom && !g.purge.deleting() && !g.wouldHavePaused()
	lasted := s.full.update(now, noRoom)
	if !noRoom {
		if !spent {
			s.excusedAt = time.Time{}
		}
		return nil
	}
	// Only the agent can release the target of a job that has ended. And crater would
	// hand that crate to host after host, if each were fenced for it.
	if f := g.contain.filler; s.excusedAt.IsZero() && ((f != nil && !f.Command) || now.Sub(g.contain.endedAt) < roomDueWithin) {
		s.excusedAt, g.contain.freedAt = now, now
	}
	if now.Sub(s.excusedAt) < roomDueWithin {
		return nil
	}
	wait := workspaceFullFor
	if r.Engine {
		wait = engineFullFor
	}
	pruned := g.passes.endedAt.After(s.full.since) && now.Sub(g.passes.removedAt) >= workspaceFullFor
	if g.settings.DryRun { // its passes are rare, and change nothing
		pruned = g.episode != nil && g.episode.passEnded
	}
	return []fault{{
		resource: g.disk, cause: crater.CauseDiskFull, reason: fmt.Sprintf("the %s is full, and pruning cannot free it", g.disk.Name()),
		urgent: true, final: spent && pruned && !g.holdsPausedSpace() && lasted >= wait,
	}}
}

func (g *Guard) wouldHavePaused() bool { return g.settings.DryRun && len(g.contain.jobs) > 0 }

// EngineReading is the latest of Docker's or containerd's probes.
type EngineReading struct {
	Answer, Write incident.Reading
	// Needed reports that the agent runs on this engine.
	Needed bool
}

// engineState times the faults of one engine.
type engineState struct{ failing, hung spell }

// checkEngine finds an engine that cannot make containers. failing is set while
// every new job would fail on it.
func (s *Set) checkEngine(now time.Time, r EngineReading, host HostReading) (faults []fault, failing bool) {
	resource := r.Answer.Resource
	e := s.engines[resource]
	state, reason := r.Answer.State, fmt.Sprintf("%s is %s", resource, r.Answer.State)
	failing = state == probes.StateDown || state == probes.StateMissing
	// Whatever a probe says, an engine that does its work is at worst slow.
	workedAt := host.SandboxAt
	if state == probes.StateOK {
		state, reason = r.Write.State, fmt.Sprintf("%s cannot make a container", resource)
		failing = state == probes.StateBroken || state == probes.StateFull
	} else if state == probes.StateHung && resource == incident.DockerEngine {
		workedAt = host.ListedAt
	}
	failing = failing && r.Needed
	failedFor, hungFor := e.failing.update(now, failing), e.hung.update(now, r.Needed && state == probes.StateHung)
	s.engines[resource] = e
	if idle := now.Sub(workedAt); min(failedFor, idle) >= engineFailsFor || min(hungFor, idle) >= engineHungFor {
		faults = []fault{{resource: resource, cause: crater.CauseDocker, reason: reason, final: true}}
	}
	return faults, failing
}
