package guard

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// rules follows a busyHost from outside, and fails at the first effect that breaks one.
// It judges by what the host really holds, and not by what the policy was shown.
type rules struct {
	t *rapid.T
	h *busyHost
	// faultyAt is when a disk was last dead, or so full of others' data that a job might not run.
	faultyAt     time.Time
	suspendedFor time.Duration
}

func (r *rules) require(ok bool, rule string) {
	if !ok {
		r.t.Fatalf("broken at %s: %s", r.h.Now.Format(time.TimeOnly), rule)
	}
}

func (r *rules) checkEffect(e effect.Effect) {
	h := r.h
	crowding := func(j *busyJob) bool {
		return slices.ContainsFunc([]int{work, boot}, func(i int) bool { return h.room(i) < 100*floor+1e-6 && j.taken[i] > h.room(i) })
	}
	switch e := e.(type) {
	case effect.PauseJob:
		j := h.job(e.Sandbox)
		r.require(j.Command != rustwide.NoCommand && crowding(j) || j.Command == rustwide.Build && min(h.room(work), h.room(boot)) < 1,
			"a job is paused only for crowding a disk, or as a build on one that has no room")
	case effect.EndJob:
		j := h.job(e.Sandbox)
		r.require(j.Paused && (!e.Kill || j.Command == rustwide.Build), "only a paused job is ended, and only a build killed")
		r.require(j.emptied || j.size[work]+j.size[boot] > 0, "a job that writes nothing is not given up")
	case effect.ResumeJob:
		r.require(!h.job(e.Sandbox).emptied, "a job whose files are gone never goes on")
	case effect.RemoveJob:
		r.require(h.fenced() || h.host.Agent.Started.After(h.job(e.Sandbox).Created), "a sandbox is removed only once its agent has gone")
	case effect.StopAgent:
		r.require(h.Now.Sub(r.faultyAt) < time.Minute, "no crate gets a host fenced")
	}
}

func (r *rules) step() {
	h := r.h
	for _, d := range h.disks {
		if d.Dead() || d.others+d.hidden >= 100*mostlyOthers {
			r.faultyAt = h.Now
		}
	}
	given := len(h.givenUp())
	before := [2]float64{h.room(work), h.room(boot)}
	h.step()
	r.require(len(h.givenUp()) <= given+1, "jobs are given up one at a time")
	r.require(len(h.givenUp()) == given || min(before[work], before[boot]) < 5 || h.disks[work].leastRoom < 2 || h.disks[boot].leastRoom < 2, "a job that leaves 5% free is never given up")
	if r.suspendedFor += tick; !h.suspended {
		r.suspendedFor = 0
	}
	r.require(r.suspendedFor < time.Minute, "no suspension lasts until the VM is replaced")
	for _, j := range h.started {
		r.require(!j.reported || j.outcome != invented, "no result is invented")
	}
}

func TestThePolicyKeepsItsRulesWithEveryStepOn(t *testing.T) {
	var givenUp, fences, resumed int
	checkSeeded(t, func(t *rapid.T) {
		s := defaults
		s.DryRun = rapid.IntRange(0, 7).Draw(t, "dry run") == 7
		h := newBusyHost(s, rapid.Float64Range(10, 94).Draw(t, "percent"))
		r := &rules{t: t, h: h}
		h.check = r.checkEffect
		for range 25 {
			i := rapid.IntRange(work, boot).Draw(t, "disk")
			switch d := h.disks[i]; rapid.IntRange(0, 13).Draw(t, "event") {
			case 0, 1, 2, 3, 4, 5:
				if h.holding || h.suspended || h.fenced() || len(h.jobs) == 8 {
					break
				}
				rate := rapid.SampledFrom([]float64{0.02, 0.3, 1, 4, endless}).Draw(t, "rate")
				j := h.start(fmt.Sprint("job", len(h.started)), i, rate, rapid.SampledFrom([]float64{0, 0.3, 4, 20, endless}).Draw(t, "size"))
				j.Command = rapid.SampledFrom([]rustwide.Command{rustwide.Build, rustwide.Build, rustwide.Test}).Draw(t, "command")
				switch j.lingers = rapid.Bool().Draw(t, "lingers"); rapid.IntRange(0, 9).Draw(t, "trick") {
				case 7:
					j.unseen = true
				case 8:
					j.deaf = true
				case 9:
					j.rate[1-i], j.size[1-i] = j.rate[i], j.size[i]
				}
			case 6:
				d.idle += min(rapid.Float64Range(0, 50).Draw(t, "idle"), h.room(i))
			case 7:
				h.disks[work].loose += h.room(work)
			case 8:
				d.passTakes = rapid.SampledFrom([]time.Duration{0, 3 * time.Second, 40 * time.Second}).Draw(t, "pass")
				d.passProblem = rapid.SampledFrom([]string{"", "", "failed"}).Draw(t, "problem")
			case 9:
				d.othersRate = rapid.SampledFrom([]float64{0, 0, 0, 0.1, 2}).Draw(t, "others")
			case 10:
				d.others, d.othersRate, d.Write.State = min(d.others, 30), 0, probes.StateOK
			case 11, 12:
				h.restart()
				r.suspendedFor = 0
			case 13:
				if h.fenced() {
					h.mend()
					h.jobs, h.host.Agent.Run = slices.DeleteFunc(h.jobs, func(j *busyJob) bool { return !j.Paused }), snapshot.Run{ID: "agent", Started: h.Now}
				} else if rapid.IntRange(0, 5).Draw(t, "dies") == 5 {
					d.Write.State = probes.StateReadOnly
				}
			}
			for range rapid.SampledFrom([]int{1, 2, 5, 40, 160}).Draw(t, "steps") {
				r.step()
			}
		}

		h.mend()
		for _, d := range h.disks {
			d.othersRate, d.passTakes, d.loose = 0, 0, 0
		}
		for _, j := range h.jobs {
			j.lingers, j.size = false, j.taken
		}
		for range 7 * time.Minute / tick {
			r.step()
		}
		r.require(!h.suspended && !h.holding && !slices.ContainsFunc(h.jobs, func(j *busyJob) bool { return j.Paused }), "nothing stays paused, held or suspended")
		r.require(!s.DryRun || h.acted() == 0 && len(h.Jobs) == 0, "a dry run changes nothing")
		for _, j := range h.started {
			recorded := slices.DeleteFunc(slices.Clone(h.Jobs), func(job incident.Job) bool { return job.Crate != j.Worker.Crate })
			touchedAndFailed := j.pauses > 0 && j.outcome != passed
			r.require(!j.reported || (len(recorded) == 1) == touchedAndFailed, "just the jobs that fail after a pause are recorded as ours, once")
		}
		givenUp, fences, resumed = givenUp+len(h.givenUp()), fences+asks[effect.StopAgent](h), resumed+asks[effect.ResumeJob](h)
	})
	if givenUp == 0 || fences == 0 || resumed == 0 {
		t.Errorf("the runs gave up %d jobs, resumed %d and fenced %d times", givenUp, resumed, fences)
	}
}
