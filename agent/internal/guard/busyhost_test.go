package guard

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/trackertest"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// The two disks of a busyHost. Each has 100 GiB, so an amount in GiB is a percentage.
const (
	work = iota
	boot
)

const endless = 1000

// busyDisk is what a disk holds beside its jobs' files, in percent.
type busyDisk struct {
	snapshot.Disk
	// others is not crater's, and grows by othersRate each second. idle goes in a pass. loose is
	// a checkout, which goes only when the agent has run for a moment. hidden is held by a process outside crater.
	others, othersRate, idle, loose, hidden float64
	// passTakes is the length of a pass, and passProblem what keeps it from freeing anything.
	passTakes   time.Duration
	passProblem string
	samples     []plan.Sample
	leastRoom   float64
}

// result is what crater records of a job.
type result string

const (
	unreported result = ""
	passed     result = "passed"
	noSpace    result = "no space"
	timedOut   result = "timed out"
	// invented is what crater files as the crate's own failure.
	invented result = "invented"
)

// busyJob takes rate percent of each disk every second, until it has size percent.
type busyJob struct {
	snapshot.Job
	rate, size, taken [2]float64
	// unseen makes its files invisible, and lingers keeps it running once it has written all.
	unseen, lingers bool
	// deaf keeps a line from reaching crater.
	deaf bool

	samples       [2][]plan.Sample
	told, emptied bool
	pausedAt      time.Time
	pauses        int
	// outcome is how it has ended, and reported is set once the agent has said so.
	outcome  result
	reported bool
}

type pending struct {
	effect.Effect
	began, due time.Time
}

// busyHost is a host with two disks, an agent and jobs, on a fake clock. It obeys
// effects a step late, and ends its jobs as crater does.
type busyHost struct {
	*trackertest.Recorder
	setup  setup
	policy *Policy
	disks  [2]*busyDisk
	// jobs are those that have a sandbox, and started all that ever had.
	jobs, started      []*busyJob
	host               snapshot.Host
	holding, suspended bool
	pending            []pending
	asked              []timedEffect
	// check, if set, sees each effect as it is asked for.
	check func(effect.Effect)
	// refuses, if set, picks the steps that fail.
	refuses func(effect.Effect) bool
	// While stalled, no effect is obeyed. While blind, the jobs stay as they were last seen.
	stalled, blind bool
	// unread has the disks that have vanished.
	unread [2]bool
	// On a slow host jobs are seen only each lookEvery, and a step on one takes stepTakes.
	lookEvery, stepTakes time.Duration
}

func newBusyHost(s setup, percent float64) *busyHost {
	h := &busyHost{Recorder: trackertest.New(s.DryRun), setup: s, policy: New(s.Settings, Saved{}, s.DryRun)}
	for i, name := range []incident.Resource{incident.WorkspaceDisk, incident.DockerDisk} {
		h.disks[i] = &busyDisk{others: 30, leastRoom: 100, Disk: snapshot.Disk{
			Resource: name, Holds: []incident.Resource{name}, Levels: levels, Workspace: i == work, Engine: i == boot, Write: probes.Reading[struct{}]{State: probes.StateOK},
		}}
	}
	h.disks[work].others = percent
	h.host.Agent = snapshot.Agent{Sought: true, Run: snapshot.Run{ID: "agent", Started: h.Now}}
	h.setEngine(probes.StateOK, probes.StateOK)
	h.step()
	return h
}

func (h *busyHost) setEngine(answer, write probes.State) {
	h.host.Engines = []snapshot.Engine{{
		Answer: incident.Reading{Resource: incident.DockerEngine, State: answer}, Write: incident.Reading{Resource: incident.DockerEngine, State: write},
		Data: incident.DockerDisk, Needed: true,
	}}
}

// start begins a build that writes to one disk.
func (h *busyHost) start(name string, disk int, rate, size float64) *busyJob {
	worker := fmt.Sprint("worker-", len(h.started))
	j := &busyJob{Job: snapshot.Job{
		Sandbox: name, PID: 1, Slot: rustwide.SlotsOf(worker)[0], Worker: crater.Worker{Name: worker, Crate: name + "-1.0.0"},
		Created: h.Now, Running: true, Command: rustwide.Build,
	}}
	j.rate[disk], j.size[disk] = rate, size
	j.samples = [2][]plan.Sample{{{At: h.Now}}, {{At: h.Now}}}
	h.jobs, h.started = append(h.jobs, j), append(h.started, j)
	return j
}

func (h *busyHost) job(sandbox string) *busyJob {
	return h.started[slices.IndexFunc(h.started, func(j *busyJob) bool { return j.Sandbox == sandbox })]
}

func (h *busyHost) room(disk int) float64 {
	d := h.disks[disk]
	used := d.others + d.idle + d.loose + d.hidden
	for _, j := range h.jobs {
		used += j.taken[disk]
	}
	return max(100-used, 0)
}

func (h *busyHost) exit(j *busyJob, outcome result) {
	j.outcome, j.Running, j.Paused, j.Command = outcome, false, false, rustwide.NoCommand
	h.host.Exits = append(h.host.Exits, probes.Exit{Worker: string(j.Slot), At: h.Now, Over: true, Failed: outcome != passed, Killed: outcome == timedOut})
}

func (h *busyHost) write(j *busyJob) {
	if j.emptied {
		h.exit(j, invented)
		return
	}
	for disk := range h.disks {
		wanted := min(j.rate[disk]*tick.Seconds(), j.size[disk]-j.taken[disk])
		got := min(wanted, h.room(disk))
		if j.taken[disk] += got; got < wanted && !j.lingers {
			h.exit(j, noSpace)
			return
		}
	}
	if j.taken[work] >= j.size[work]-1e-9 && j.taken[boot] >= j.size[boot]-1e-9 && !j.lingers {
		h.exit(j, passed)
	}
}

// runAgent times out, reports and removes jobs.
func (h *busyHost) runAgent() {
	if h.suspended || h.host.Agent.ID == "" {
		return
	}
	h.jobs = slices.DeleteFunc(h.jobs, func(j *busyJob) bool {
		if j.Paused && h.Now.Sub(j.pausedAt) >= 5*time.Minute || j.Running && h.Now.Sub(j.Created) >= 15*time.Minute {
			h.exit(j, timedOut)
		}
		if j.reported = !j.Running; j.reported && !j.unseen {
			h.disks[work].idle += j.taken[work]
		}
		return j.reported
	})
	if d := h.disks[work]; h.room(work) == 0 { // the checkout has failed, and its source is dead
		d.idle, d.loose = d.idle+d.loose, 0
	}
}

func (h *busyHost) step() {
	h.Now = h.Now.Add(tick)
	h.runAgent()
	for i := 0; i < len(h.pending) && !h.stalled; i++ {
		if p := h.pending[i]; !h.Now.Before(p.due) {
			h.pending = slices.Delete(h.pending, i, i+1)
			if h.refuses != nil && h.refuses(p.Effect) {
				h.refuse(p.Effect)
			} else {
				h.obey(p)
			}
			i--
		}
	}
	h.Now = h.Now.Add(time.Microsecond)
	for _, j := range h.jobs {
		if j.Running && !j.Paused {
			h.write(j)
		}
	}
	for i, d := range h.disks {
		d.others += min(d.othersRate*tick.Seconds(), h.room(i))
		d.leastRoom = min(d.leastRoom, h.room(i))
	}
	h.take(h.policy.Decide(h.Now, h.snapshot()))
	for _, disk := range h.Commit().ResolvedDisks {
		h.policy.Of(disk).Resolved(h.Now)
	}
}

func space(percent float64) plan.Space { return plan.Space{Bytes: percent * gib} }

func (h *busyHost) grow(samples *[]plan.Sample, percent float64) plan.Growth {
	now := plan.Sample{At: h.Now, Space: space(percent)}
	if !slices.ContainsFunc(*samples, func(s plan.Sample) bool { return s.Space != now.Space }) {
		*samples = append((*samples)[:0], now)
		return plan.Growth{Size: now.Space}
	}
	*samples = append((*samples)[max(len(*samples)-41, 0):], now)
	return plan.GrowthOf(*samples)
}

func (h *busyHost) snapshot() snapshot.Host {
	h.host.Disks, h.host.Hold.On = nil, h.holding
	for i, d := range h.disks {
		if h.unread[i] {
			h.host.Disks = append(h.host.Disks, snapshot.Disk{Resource: d.Resource, Holds: d.Holds, Reading: probes.Reading[probes.Disk]{At: h.Now, State: probes.StateMissing}})
			continue
		}
		d.Reading = probes.Reading[probes.Disk]{At: h.Now, State: probes.StateOK, Value: disk(100 - h.room(i))}
		d.Reading.Value.Device, d.Growth = uint64(i), h.grow(&d.samples, 100-h.room(i))
		h.host.Disks = append(h.host.Disks, d.Disk)
	}
	if h.blind || h.Now.Sub(h.host.JobsAt) < h.lookEvery {
		return h.host
	}
	h.host.Jobs, h.host.JobsAt = nil, h.Now
	for _, j := range h.jobs {
		j.Uses = nil
		for i, place := range []incident.Place{incident.InTarget, incident.InLayer} {
			seen := j.taken[i]
			if j.unseen {
				seen = min(seen, 0.001)
			}
			j.Uses = append(j.Uses, snapshot.Use{Place: place, Device: uint64(i), Growth: h.grow(&j.samples[i], seen), At: h.Now})
		}
		h.host.Jobs = append(h.host.Jobs, j.Job)
	}
	return h.host
}

func (h *busyHost) index(disk incident.Resource) int {
	return slices.IndexFunc(h.disks[:], func(d *busyDisk) bool { return d.Resource == disk })
}

func (h *busyHost) take(effects []effect.Effect) {
	for _, e := range h.Record(effects...) {
		if !h.setup.allows(e.Needs()) {
			h.take(h.policy.Declined(h.Now, e))
			continue
		}
		if h.check != nil {
			h.check(e)
		}
		switch e := e.(type) {
		case effect.Hold:
			h.holding = e.On
			continue
		case effect.SuspendAgent:
			h.suspended = true
		case effect.ResumeAgent:
			h.suspended = false
		case effect.Prune:
			h.pending = append(h.pending, pending{e, h.Now, h.Now.Add(h.disks[h.index(e.Disk)].passTakes)})
		default:
			h.queue(e)
		}
		h.asked = append(h.asked, timedEffect{h.Now, e})
	}
}

func sandboxOf(e effect.Effect) string {
	if field := reflect.ValueOf(e).FieldByName("Sandbox"); field.IsValid() && !is[effect.ExpectFailure](e) {
		return field.String()
	}
	return ""
}

func (h *busyHost) queue(e effect.Effect) {
	due, sandbox := h.Now, sandboxOf(e)
	if sandbox != "" || is[effect.StopAgent](e) || is[effect.TakeCensus](e) {
		due = due.Add(h.stepTakes)
		if slices.ContainsFunc(h.pending, func(p pending) bool { return p.Effect == e || sandbox != "" && sandboxOf(p.Effect) == sandbox }) {
			panic(fmt.Sprintf("%#v is asked for while another step runs", e))
		}
	}
	h.pending = append(h.pending, pending{e, h.Now, due})
}

func (h *busyHost) obey(p pending) {
	switch e := p.Effect.(type) {
	case effect.Prune:
		h.prune(h.index(e.Disk))
	case effect.MakeReserve:
		h.take(h.policy.Of(e.Disk).ReserveDone(""))
	case effect.Survey:
		h.policy.Of(e.Disk).SurveyDone()
	case effect.Repair:
		h.take(h.policy.Of(e.Disk).RepairDone(h.Now, false, ""))
	case effect.TakeCensus:
		h.policy.Of(e.Disk).CensusDone(h.Now, h.census(h.index(e.Disk), p.began))
	case effect.PauseJob:
		j := h.job(e.Sandbox)
		if j.Command == e.Command {
			j.Paused, j.pausedAt = true, h.Now
			j.pauses++
		}
		h.take(h.policy.JobPaused(h.Now, e.Sandbox, j.Paused, ""))
	case effect.ResumeJob:
		h.job(e.Sandbox).Paused = false
		h.take(h.policy.JobResumed(h.Now, e.Sandbox, ""))
	case effect.EndJob:
		h.take(h.policy.JobEnded(h.Now, e.Sandbox, h.end(e, h.job(e.Sandbox))))
	case effect.RemoveJob:
		h.exit(h.job(e.Sandbox), invented)
		h.jobs = slices.DeleteFunc(h.jobs, func(j *busyJob) bool { return j.Sandbox == e.Sandbox })
		h.take(h.policy.JobRemoved(h.Now, e.Sandbox, ""))
	case effect.StopAgent:
		h.host.Agent.Run, h.suspended = snapshot.Run{}, false
		h.take(h.policy.AgentStopped(h.Now, ""))
	}
}

func (h *busyHost) refuse(e effect.Effect) {
	const problem = "no answer"
	switch e := e.(type) {
	case effect.PauseJob:
		h.take(h.policy.JobPaused(h.Now, e.Sandbox, false, problem))
	case effect.ResumeJob:
		h.take(h.policy.JobResumed(h.Now, e.Sandbox, problem))
	case effect.EndJob:
		h.job(e.Sandbox).told = true
		h.take(h.policy.JobEnded(h.Now, e.Sandbox, EndResult{Done: true, Arrived: e.Kill, Problem: problem}))
	case effect.RemoveJob:
		h.take(h.policy.JobRemoved(h.Now, e.Sandbox, problem))
	case effect.StopAgent:
		h.take(h.policy.AgentStopped(h.Now, problem))
	}
}

func (h *busyHost) prune(i int) {
	d := h.disks[i]
	g, freed := h.policy.Of(d.Resource), d.idle
	if d.passProblem != "" {
		freed = 0
	}
	result := PruneResult{After: disk(100 - h.room(i) - freed), Removed: freed > 0, Problem: d.passProblem, OnlyPlanned: h.setup.DryRun}
	if h.setup.DryRun {
		result.Planned = space(freed)
	} else if freed > 0 {
		d.idle = 0
		h.take(g.Removed(h.Now, incident.Action{Kind: incident.Target, Bytes: uint64(freed * gib)}))
	}
	h.take(g.PruneDone(h.Now, result))
}

func (h *busyHost) census(i int, began time.Time) snapshot.Census {
	d := h.disks[i]
	c := snapshot.Census{Began: began, Whole: true, Others: space(d.others), Loose: space(d.loose), Crater: space(d.loose + d.idle)}
	if i == boot { // old images pass for others'
		c.Others, c.Crater = space(d.others+d.idle), plan.Space{}
	}
	for _, j := range h.jobs {
		if !j.unseen {
			c.Crater = c.Crater.Plus(space(j.taken[i]))
		}
	}
	return c
}

// end ends a job as the daemon and crater together do: a kill is spurious only for a build that was told.
func (h *busyHost) end(e effect.EndJob, j *busyJob) (r EndResult) {
	if !j.Paused {
		return EndResult{Problem: "it is no longer paused"}
	}
	r.Done, j.told = true, j.told || e.Line != "" && !j.deaf
	r.Arrived = e.Arrived || e.Kill && e.Line != "" && !j.deaf
	if r.Killed = e.Kill && r.Arrived; r.Killed && j.told && j.Command == rustwide.Build {
		h.exit(j, noSpace)
	} else if r.Killed {
		h.exit(j, invented)
	}
	if !j.unseen || r.Killed {
		if !j.emptied { // a pass takes its target, and only what it has open is left for later
			h.disks[work].idle, j.taken[work] = h.disks[work].idle+j.taken[work], 0
		}
		r.Freed, j.taken = uint64((j.taken[work]+j.taken[boot])*gib), [2]float64{}
	}
	j.emptied = true
	return r
}

func (h *busyHost) run(span time.Duration) {
	for range span / tick {
		h.step()
	}
}

func (h *busyHost) until(done func() bool) time.Duration { return h.Until(h.step, done).Round(tick) }

func (h *busyHost) fenced() bool { return h.policy.Fence().Stage == incident.Fenced }

// restart is a kill -9 and a new start.
func (h *busyHost) restart() {
	h.Restart()
	h.policy, h.pending, h.holding, h.stalled = restarted(h.policy, h.setup), nil, false, false
	h.host.Agent.FoundSuspended = h.suspended
}

// asks counts the effects of the type E that have been run.
func asks[E effect.Effect](h *busyHost) (n int) {
	for _, a := range h.asked {
		if is[E](a.Effect) {
			n++
		}
	}
	return n
}

// acted counts the steps taken on jobs and on the agent.
func (h *busyHost) acted() int {
	return asks[effect.PauseJob](h) + asks[effect.SuspendAgent](h) + asks[effect.StopAgent](h)
}

func (h *busyHost) givenUp() (names []string) {
	for _, j := range h.started {
		if j.emptied {
			names = append(names, j.Sandbox)
		}
	}
	return names
}

func (h *busyHost) wantGivenUp(t *testing.T, names ...string) {
	t.Helper()
	if got := h.givenUp(); !slices.Equal(got, names) {
		t.Errorf("%q were given up, want %q", got, names)
	}
}

func (h *busyHost) wantInService(t *testing.T) {
	t.Helper()
	if asks[effect.StopAgent](h) > 0 || h.suspended {
		t.Errorf("suspended: %t; fence: %+v", h.suspended, h.policy.Fence())
	}
}
