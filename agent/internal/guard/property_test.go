package guard

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// invariants follows a fakeHost from outside, and fails at the first effect that
// breaks a rule.
type invariants struct {
	t *rapid.T
	h *fakeHost
	// overSince is when the disk was last read under its high mark, or the daemon began.
	overSince time.Time
	// idleSince is when a prune was last running or not called for.
	idleSince time.Time
	passBegan time.Time
	longest   time.Duration // of any pass
	held      time.Duration // without a break
	commands  map[string]bool
}

func (v *invariants) require(ok bool, rule string) {
	if !ok {
		v.t.Fatalf("broken: %s\nreading: %+v", rule, v.h.reading)
	}
}

func (v *invariants) step(wait time.Duration) {
	h, from := v.h, len(v.h.asked)
	if slices.ContainsFunc(h.running, is[effect.Prune]) {
		v.idleSince = h.Now.Add(wait)
		v.longest = max(v.longest, v.idleSince.Sub(v.passBegan))
	}
	h.stepAfter(wait)
	r, settings := h.reading, h.setup
	over := r.Reading.OK() && r.Reading.Value.Used() >= levels.High
	if r.Reading.OK() && !over {
		v.overSince = h.Now
	}
	for _, a := range h.asked[from:] {
		v.checkEffect(a.Effect)
	}

	running := func(match func(effect.Effect) bool) int {
		return len(slices.DeleteFunc(slices.Clone(h.running), func(e effect.Effect) bool { return !match(e) }))
	}
	tasks := running(is[effect.Prune]) + running(is[effect.MakeReserve])
	v.require(tasks <= 1 && running(is[effect.Survey]) <= 1 && running(is[effect.Repair]) <= 1, "one of each kind of work runs at a time")
	if !over || !r.Prunable() || tasks > 0 || h.guard().purge.deleting() || h.guard().leavesItToCrater() {
		v.idleSince = h.Now
	}
	rest := max(30*time.Second, v.longest)
	if settings.DryRun {
		rest = 30 * time.Minute
	}
	v.require(h.Now.Sub(v.idleSince) <= rest+wait, "a disk over its mark is pruned again in time")

	open := h.Open()
	v.require((h.guard().episode != nil) == (len(open) == 1) && len(open) <= 1, "an episode lasts just as long as its incident")
	troubled := (over && r.Prunable()) || r.Reading.Value.Full() || running(is[effect.Prune]) > 0
	v.require(len(open) == 1 || !troubled, "trouble and passes have an open incident")
}

func (v *invariants) checkEffect(e effect.Effect) {
	h := v.h
	r, settings, used := h.reading, h.setup, h.reading.Reading.Value.Used()
	acts := r.Reading.OK() && r.Prunable()
	deleting := h.guard().purge.deleting()
	switch e := e.(type) {
	case effect.StopPrune:
		v.require(deleting && slices.ContainsFunc(h.running, is[effect.Prune]), "only a pass that runs under crater's purge is stopped")
	case effect.Prune:
		v.require(!deleting, "no pass starts under crater's purge")
		v.passBegan = h.Now
		v.require(acts && used > levels.Low, "only a reading above the low mark starts a prune")
	case effect.Repair:
		v.require(!deleting, "no repair starts under crater's purge")
		v.require(acts && r.Workspace, "only a workspace is repaired")
	case effect.StopRepair:
		v.require(slices.ContainsFunc(h.running, is[effect.Repair]), "only a repair that runs is stopped")
	case effect.MakeReserve:
		v.require(acts && !settings.DryRun && used+h.guard().reserveShare() < levels.High, "a reserve is made only where it fits")
	case effect.ReleaseReserves:
		v.require(r.Reading.Value.Full() && !settings.DryRun, "a reserve is given back only to a full disk")
	case effect.Hold:
		v.held += e.Held
		if !e.On {
			v.held = 0
		}
		v.require(!e.On || (acts && r.Workspace && settings.allows(effect.ToHold) && used >= levels.Hold-holdSlack), "jobs wait only for a tight disk")
		v.require(!e.On || h.guard().Purge() == "", "no hold delays crater's purge")
		v.require(v.held < settings.HoldLimit, "no hold outlasts its limit")
	case effect.RunCommand:
		id := h.DiskIncident(resource)
		v.require(acts && !settings.DryRun && h.Now.Sub(v.overSince) >= settings.CommandAfter, "the command waits for a disk that stays over its mark")
		v.require(!v.commands[id], "the command runs once in an incident")
		v.require(slices.ContainsFunc(h.Actions, func(a incident.Action) bool { return a.Kind == incident.Command && a.Incident == id }), "the command is on record")
		v.commands[id] = true
	}
}

func TestGuardKeepsItsInvariants(t *testing.T) {
	commands := 0
	checkSeeded(t, func(t *rapid.T) {
		settings := defaults
		if settings.DryRun = rapid.IntRange(0, 3).Draw(t, "dry run") == 3; rapid.IntRange(0, 3).Draw(t, "hold") == 3 {
			settings = settings.without(effect.ToHold)
		}
		settings.CommandAfter = rapid.SampledFrom([]time.Duration{time.Second, time.Minute, 30 * time.Minute}).Draw(t, "after")
		h := newFakeHost(settings, 50)
		v := &invariants{t: t, h: h, overSince: h.Now, idleSince: h.Now, commands: map[string]bool{}}
		percents := rapid.SampledFrom([]float64{80, 100, 96, 94, 75, 74, 70, 65, 30})
		for range 150 {
			switch rapid.IntRange(0, 11).Draw(t, "event") {
			case 9:
				stages := []crater.PurgeStage{crater.PurgeWaiting, crater.PurgeDeleting, crater.PurgeCaches, crater.PurgeOver}
				h.sawPurge(rapid.SampledFrom(stages).Draw(t, "purge"))
			case 8:
				h.allWaiting = !h.allWaiting
			case 0, 1:
				h.fill(percents.Draw(t, "percent"))
			case 2:
				h.fillAt(rapid.SampledFrom([]float64{0, 0.005, 0.3}).Draw(t, "fill rate"))
				h.result = PruneResult{After: disk(percents.Draw(t, "after")), Removed: rapid.Bool().Draw(t, "removed")}
				h.result.Problem = rapid.SampledFrom([]string{"", "", "failed"}).Draw(t, "problem")
			case 3:
				h.ends = rapid.SampledFrom([]func(effect.Effect) bool{
					neverEnds[effect.Log], neverEnds[effect.Log], neverEnds[effect.Prune], neverEnds[effect.Survey], neverEnds[effect.Repair], neverEnds[effect.MakeReserve],
				}).Draw(t, "ends")
			case 4:
				h.reading.Workspace, h.reading.Engine = rapid.IntRange(0, 4).Draw(t, "workspace") != 4, rapid.Bool().Draw(t, "engine")
			case 5:
				h.take(h.guard().JobFailed(h.Now))
				h.guard().RepairAfresh()
			case 6:
				h.reading.Reading = probes.Reading[probes.Disk]{State: probes.StateHung}
			case 7:
				if rapid.IntRange(0, 3).Draw(t, "restart") == 3 {
					h.restart()
					v.overSince, v.idleSince, v.held = h.Now, h.Now, 0
				}
			}
			wait := rapid.SampledFrom([]time.Duration{tick, 3 * time.Second, 20 * time.Second, 5 * time.Minute}).Draw(t, "wait")
			for range rapid.IntRange(1, 8).Draw(t, "steps") {
				v.step(wait)
			}
		}
		commands += len(v.commands)

		h.fill(30)
		h.ends = func(effect.Effect) bool { return true }
		for range 20 {
			v.step(time.Minute)
		}
		v.require(len(h.Open()) == 0 && !h.holding, "a healthy disk ends its incident and the hold")
	})
	if commands == 0 {
		t.Error("no run got as far as the command")
	}
}
