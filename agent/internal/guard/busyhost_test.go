package guard

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

var protecting = Settings{HoldEnabled: true, HoldLimit: 90 * time.Second, ContainEnabled: true, FenceEnabled: true}

// fakeJob takes rate percent of the disk each second, until it has size percent.
type fakeJob struct {
	// strayWriter is a process that has outlived its command.
	strayWriter bool
	Job
	rate, size, taken float64
	samples           []plan.Sample
}

// busyHost is a fakeHost with an agent and jobs, which obey the guard's effects.
type busyHost struct {
	*fakeHost
	// other is the percent that is no job's, and otherRate its growth.
	other, otherRate float64
	jobs             []*fakeJob
	samples          []plan.Sample
	// leastRoom is in percent.
	leastRoom float64
	suspended bool
	// handled counts the effects that have been obeyed. While deaf, none is.
	handled int
	deaf    bool
}

func newBusyHost(settings Settings, percent float64) *busyHost {
	h := &busyHost{fakeHost: newFakeHost(settings, percent), other: percent, leastRoom: 100}
	h.host = HostReading{Looked: true, Agent: Agent{ID: "agent", Started: h.Now}}
	h.reading.Write.State = probes.StateOK
	return h
}

func (h *busyHost) start(name string, rate, size float64) *fakeJob {
	j := &fakeJob{rate: rate, size: size, samples: []plan.Sample{{At: h.Now}}, Job: Job{
		Sandbox: name, Worker: crater.Worker{Name: "worker-0", Crate: name + "-1.0.0"}, Created: h.Now, Running: true, Command: true, Place: incident.InTarget,
	}}
	h.jobs = append(h.jobs, j)
	return j
}

// remove ends a job, and frees its space.
func (h *busyHost) remove(sandbox string) {
	h.jobs = slices.DeleteFunc(h.jobs, func(j *fakeJob) bool { return j.Sandbox == sandbox })
}

func (h *busyHost) job(sandbox string) *fakeJob {
	return h.jobs[slices.IndexFunc(h.jobs, func(j *fakeJob) bool { return j.Sandbox == sandbox })]
}

func (h *busyHost) used() float64 {
	used := h.other
	for _, j := range h.jobs {
		used += j.taken
	}
	return min(used, 100)
}

func (h *busyHost) step() {
	at := h.Now.Add(tick)
	grow := func(samples *[]plan.Sample, percent float64) plan.Growth {
		*samples = append((*samples)[max(len(*samples)-50, 0):], plan.Sample{At: at, Space: plan.Space{Bytes: percent * gib}})
		return plan.GrowthOf(*samples)
	}
	h.other += min(h.otherRate*tick.Seconds(), 100-h.used())
	h.reading.Jobs, h.reading.JobsAt = nil, at
	for _, j := range h.jobs {
		if !j.Paused && (j.Command || j.strayWriter) {
			j.taken += min(j.rate*tick.Seconds(), j.size-j.taken, 100-h.used())
		}
		j.Growth = grow(&j.samples, j.taken)
		h.reading.Jobs = append(h.reading.Jobs, j.Job)
	}
	h.fill(h.used())
	h.leastRoom, h.reading.Growth = min(h.leastRoom, 100-h.used()), grow(&h.samples, h.used())
	h.fakeHost.step()
	for ; h.handled < len(h.asked); h.handled++ {
		if !h.deaf {
			h.obey(h.asked[h.handled].Effect)
		}
	}
}

func (h *busyHost) obey(e effect.Effect) {
	switch e := e.(type) {
	case effect.PauseJob:
		h.job(e.Sandbox).Paused = true
		h.take(h.guard().JobPaused(h.Now, e.Sandbox, true, ""))
	case effect.ResumeJob:
		h.job(e.Sandbox).Paused = false
		h.take(h.guard().JobResumed(h.Now, e.Sandbox, ""))
	case effect.EmptyJob:
		h.job(e.Sandbox).taken = 0
		h.take(h.guard().JobEmptied(h.Now, e.Sandbox, 0))
	case effect.RemoveJob:
		h.remove(e.Sandbox)
		h.take(h.guard().JobRemoved(h.Now, e.Sandbox, ""))
	case effect.SuspendAgent:
		h.suspended = true
	case effect.ResumeAgent:
		h.suspended = false
	case effect.StopAgent:
		h.host.Agent, h.suspended = Agent{}, false
		h.take(h.set.AgentStopped(h.Now, ""))
	}
}

func (h *busyHost) run(span time.Duration) {
	for range span / tick {
		h.step()
	}
}

func (h *busyHost) until(done func() bool) time.Duration { return h.Until(h.step, done) }

func (h *busyHost) fenced() bool { return h.set.Fence().Stage == incident.Fenced }

// restart is a kill -9 and a new start.
func (h *busyHost) restart() {
	h.fakeHost.restart()
	h.host.Suspended, h.deaf = h.suspended, false
}

// acted counts the steps taken on jobs and on the agent.
func (h *busyHost) acted() int {
	return count[effect.PauseJob](h.fakeHost) + count[effect.SuspendAgent](h.fakeHost) + count[effect.StopAgent](h.fakeHost)
}
