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
	defaults = Settings{HoldEnabled: true, HoldLimit: 90 * time.Second, Command: "poweroff", CommandAfter: 30 * time.Minute}
)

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
	set     *Set
	reading Reading
	// others are further disks, whose passes never end.
	others  []Reading
	host    HostReading
	holding bool
	// allWaiting is as in HoldReading.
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

func newFakeHost(settings Settings, percent float64) *fakeHost {
	h := &fakeHost{Recorder: trackertest.New(settings.DryRun), set: New(settings, Saved{}), ends: func(effect.Effect) bool { return true }}
	h.reading = Reading{Resource: resource, Path: "/ws", Area: crater.AreaWorkspace, Levels: levels, ReserveBytes: gib, Workspace: true}
	h.fill(percent)
	return h
}

func (h *fakeHost) guard() *Guard { return h.set.Of(resource) }

// fill sets the disk, and has passes leave it so.
func (h *fakeHost) fill(percent float64) {
	h.reading.Disk = probes.Reading[probes.Disk]{State: probes.StateOK, Value: disk(percent)}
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
		h.asked = append(h.asked, timedEffect{h.Now, e})
		switch e := e.(type) {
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
	h.reading.Disk.At = h.Now
	h.take(h.set.Step(h.Now, append([]Reading{h.reading}, h.others...), h.hostReading()))
	for _, disk := range h.Commit().ResolvedDisks {
		h.set.Of(disk).Resolved(h.Now)
	}
}

func (h *fakeHost) hostReading() HostReading {
	r := h.host
	r.Hold = HoldReading{On: h.holding, AllWaiting: h.allWaiting}
	return r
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
	var saved Saved
	text, _ := json.Marshal(h.set.Save())
	_ = json.Unmarshal(text, &saved) // what is lost shows in the tests
	h.set, h.running, h.holding = New(h.set.settings, saved), nil, false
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
