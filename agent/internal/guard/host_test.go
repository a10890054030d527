package guard

import (
	"encoding/json"
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/trackertest"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	gib      = 1 << 30
	tick     = 250 * time.Millisecond
	resource = incident.WorkspaceDisk
)

var (
	levels   = plan.Levels{Low: 0.65, High: 0.75, Hold: 0.95}
	defaults = setup{Settings: Settings{HoldLimit: 90 * time.Second, Command: "poweroff", CommandAfter: 30 * time.Minute}}
)

// setup is the settings, and what the operator has turned off.
type setup struct {
	Settings
	DryRun bool
	off    []effect.Permission
}

func (s setup) allows(p effect.Permission) bool {
	return p == effect.Always || !s.DryRun && !slices.Contains(s.off, p)
}

func (s setup) without(p effect.Permission) setup {
	s.off = append(slices.Clip(s.off), p)
	return s
}

func (s setup) dry() setup {
	s.DryRun = true
	return s
}

func disk(percent float64) probes.Disk {
	return probes.Disk{TotalBytes: 100 * gib, FreeBytes: uint64((100 - percent) * gib)}
}

func checkSeeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}

// fakeHost is one disk under guard, on a fake clock.
type fakeHost struct {
	*trackertest.Recorder
	setup   setup
	set     *Policy
	reading snapshot.Disk
	// others are further disks, whose passes never end.
	others  []snapshot.Disk
	host    snapshot.Host
	holding bool
	// allWaiting is as in snapshot.Hold.
	allWaiting bool
	// asked holds the effects so far, but those that change incidents.
	asked []timedEffect
	// running holds the effects whose result the guard waits for.
	running []effect.Effect
	// ends says which of them end at the next step. A pass ends with result.
	ends   func(effect.Effect) bool
	result PruneResult
}

type timedEffect struct {
	at time.Time
	effect.Effect
}

func newFakeHost(settings setup, percent float64) *fakeHost {
	h := &fakeHost{Recorder: trackertest.New(settings.DryRun), setup: settings, set: New(settings.Settings, Saved{}, settings.DryRun), ends: func(effect.Effect) bool { return true }}
	h.reading = snapshot.Disk{Resource: resource, Holds: []incident.Resource{resource}, Path: "/ws", Area: crater.AreaWorkspace, Levels: levels, ReserveBytes: gib, Workspace: true}
	h.fill(percent)
	return h
}

func (h *fakeHost) guard() *Guard { return h.set.Of(resource) }

// fill sets the disk, and has passes leave it so.
func (h *fakeHost) fill(percent float64) {
	h.reading.Reading = probes.Reading[probes.Disk]{State: probes.StateOK, Value: disk(percent)}
	h.result.After = disk(percent)
}

// neverEnds has effects of the type E run on.
func neverEnds[E effect.Effect](e effect.Effect) bool { return !is[E](e) }

func is[E effect.Effect](e effect.Effect) bool {
	_, ok := e.(E)
	return ok
}

func (h *fakeHost) take(effects []effect.Effect) {
	for _, e := range h.Record(effects...) {
		if !h.setup.allows(e.Needs()) {
			h.take(h.set.Declined(h.Now, e))
			continue
		}
		h.asked = append(h.asked, timedEffect{h.Now, e})
		switch e := e.(type) {
		case effect.RunCommand:
			h.take(h.guard().CommandStarted(h.Now))
		case effect.Hold:
			h.holding = e.On
		case effect.Prune:
			if e.Disk == resource {
				h.running = append(h.running, e)
			}
		case effect.MakeReserve, effect.Survey, effect.Repair:
			h.running = append(h.running, e)
		}
	}
}

func (h *fakeHost) step() { h.stepAfter(tick) }

func (h *fakeHost) stepAfter(wait time.Duration) {
	h.Now = h.Now.Add(wait)
	h.running = slices.DeleteFunc(h.running, func(e effect.Effect) bool {
		if !h.ends(e) {
			return false
		}
		switch g := h.guard(); e.(type) {
		case effect.Prune:
			h.result.OnlyPlanned = h.setup.DryRun
			h.take(g.PruneDone(h.Now, h.result))
		case effect.MakeReserve:
			h.take(g.ReserveDone(""))
		case effect.Survey:
			g.SurveyDone()
		case effect.Repair:
			h.take(g.RepairDone(h.Now, false, h.result.Problem))
		}
		return true
	})
	h.reading.Reading.At = h.Now
	h.take(h.set.Decide(h.Now, h.snapshot()))
	for _, disk := range h.Commit().ResolvedDisks {
		h.set.Of(disk).Resolved(h.Now)
	}
}

func (h *fakeHost) snapshot() snapshot.Host {
	s := h.host
	s.Disks, s.Hold = append([]snapshot.Disk{h.reading}, h.others...), snapshot.Hold{On: h.holding, AllWaiting: h.allWaiting}
	return s
}

func (h *fakeHost) run(span time.Duration) {
	for range span / tick {
		h.step()
	}
}

func (h *fakeHost) until(done func() bool) time.Duration { return h.Until(h.step, done) }

// restart keeps only what a ledger would.
func (h *fakeHost) restart() {
	h.Restart()
	h.set, h.running, h.holding = restarted(h.set, h.setup), nil, false
}

func restarted(p *Policy, s setup) *Policy {
	var saved Saved
	text, _ := json.Marshal(p.Save())
	_ = json.Unmarshal(text, &saved) // what is lost shows in the tests
	saved.DryRun = s.DryRun
	return New(s.Settings, saved, s.DryRun)
}

// all returns the effects of the type E so far, and when each was asked for.
func all[E effect.Effect](h *fakeHost) (effects []E, times []time.Time) {
	for _, a := range h.asked {
		if e, ok := a.Effect.(E); ok {
			effects, times = append(effects, e), append(times, a.at)
		}
	}
	return effects, times
}

func count[E effect.Effect](h *fakeHost) int {
	effects, _ := all[E](h)
	return len(effects)
}

// next steps until an effect of the type E is asked for, and returns the time that took.
func next[E effect.Effect](h *fakeHost) time.Duration {
	from := len(h.asked)
	return h.until(func() bool {
		found := slices.ContainsFunc(h.asked[from:], func(a timedEffect) bool { return is[E](a.Effect) })
		from = len(h.asked)
		return found
	})
}

// wantAbout allows for the few steps in which results are handed back.
func wantAbout(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if got < want || got > want+3*tick {
		t.Errorf("%s after %s, want %s", what, got, want)
	}
}
