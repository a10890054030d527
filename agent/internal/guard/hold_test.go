package guard

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

func TestPressureHasSlackWhileHolding(t *testing.T) {
	if pressureOn(disk(94), levels, false) != roomy || pressureOn(disk(94), levels, true) != tight ||
		pressureOn(disk(92), levels, true) != roomy || pressureOn(probes.Disk{TotalInodes: 1000}, levels, false) != full {
		t.Error("wrong pressure around the hold mark")
	}
}

// A job that arrives at any moment, and needs a few free seconds to finish its
// fetch, waits no longer than the limit in all.
func TestNoJobWaitsPastTheLimit(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		const limit = 90
		hold, now := holdBudget{limit: limit * time.Second}, time.Unix(1e9, 0)
		waited, work := 0, 0
		for _, worst := range rapid.SliceOfN(rapid.SampledFrom([]pressure{roomy, tight, full}), 1, 30).Draw(t, "pressures") {
			for range rapid.IntRange(1, 200).Draw(t, "seconds") {
				if work == 0 {
					waited, work = 0, rapid.IntRange(1, 40).Draw(t, "work")
				}
				if now = now.Add(time.Second); hold.step(now, worst, hold.on, waited > 0) {
					waited++
				} else {
					work--
				}
				if waited > limit {
					t.Fatalf("a job waited %d s", waited)
				}
			}
		}
	})
}

// A job runs cargo several times, and is out of sight between them.
func TestBudgetIsRenewedOnlyAfterARestWithNobodyWaiting(t *testing.T) {
	hold, now := holdBudget{limit: 90 * time.Second}, time.Unix(1e9, 0)
	for second := range 125 {
		now = now.Add(time.Second)
		if on := hold.step(now, full, hold.on, second < 115); on != (second < 90) {
			t.Fatalf("after %d s the hold is %t", second, on)
		}
	}
}

func TestWaitingForTheLockSpendsNoBudget(t *testing.T) {
	hold, now := holdBudget{limit: 5 * time.Second}, time.Unix(1e9, 0)
	for range 60 {
		if now = now.Add(time.Second); !hold.step(now, full, false, false) {
			t.Fatal("it gave up without having held")
		}
	}
}

// heldFor runs the host with its disk at the given percentage for each moment, and
// returns how long new jobs waited.
func (h *fakeHost) heldFor(span time.Duration, percent func(elapsed time.Duration) float64) (held time.Duration) {
	for elapsed := time.Duration(0); elapsed < span; elapsed += tick {
		h.fill(percent(elapsed))
		if h.step(); h.holding {
			held += tick
		}
	}
	return held
}

func steady(percent float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return percent }
}

// sawtooth rises from low to high in each period.
func sawtooth(low, high float64, period time.Duration) func(time.Duration) float64 {
	return func(elapsed time.Duration) float64 { return low + (high-low)*float64(elapsed%period)/float64(period) }
}

func TestADiskThatHoversAtItsMarkDoesNotStallTheHost(t *testing.T) {
	for name, percent := range map[string]func(time.Duration) float64{
		"swinging fast":            sawtooth(96.1, 98.5, 10*time.Second),
		"swinging slowly":          sawtooth(96.1, 98.5, 5*time.Minute),
		"dipping enough to end it": sawtooth(95.5, 98.9, 20*time.Second),
		"steady":                   steady(98.5),
	} {
		h := newFakeHost(defaults, 96)
		h.reading.Levels = plan.Levels{Low: 0.7, High: 0.8, Hold: 0.98}
		share := h.heldFor(time.Hour, percent).Seconds() / time.Hour.Seconds()
		t.Logf("%s: new jobs waited for %.1f%% of an hour", name, 100*share)
		if share == 0 || share > 0.04 {
			t.Errorf("%s: want one budget's worth", name)
		}
	}
}

func TestAHoldThatBoughtNothingReturnsOnlyWhenThingsHaveChanged(t *testing.T) {
	for name, c := range map[string]struct {
		between float64
		lasts   time.Duration
		then    float64
		returns bool
	}{
		"a dip":                     {92, time.Hour, 96, false},
		"a deep, short dip":         {85, 10 * time.Second, 96, false},
		"a little worse":            {96, time.Minute, 97.5, false},
		"half the room":             {96, time.Minute, 98.1, true},
		"full":                      {96, time.Minute, 100, true},
		"a deep, lasting dip":       {85, 2 * time.Minute, 96, true},
		"a dip under the high mark": {70, time.Second, 96, true},
	} {
		h := newFakeHost(defaults, 96)
		h.run(5 * time.Minute)
		h.heldFor(c.lasts, steady(c.between))
		if held := h.heldFor(time.Minute, steady(c.then)); (held > 0) != c.returns {
			t.Errorf("after %s, new jobs waited for %s", name, held)
		}
	}
}

func TestAFullDiskIsHeldAgainAndAgain(t *testing.T) {
	if held := newFakeHost(defaults, 100).heldFor(10*time.Minute, steady(100)); held < 8*time.Minute {
		t.Errorf("new jobs waited for only %s", held)
	}
}

func TestShortHoldsThatBringRoomGoOn(t *testing.T) {
	h := newFakeHost(defaults, 92)
	for i := range 100 {
		if held := h.heldFor(4*time.Second, steady(96)); held != 4*time.Second {
			t.Fatalf("hold %d lasted %s", i, held)
		}
		h.heldFor(2*time.Minute, steady(92))
	}
}

func TestAHoldEndsWhenNoJobIsLeftToFreeRoomUnlessTheDiskIsFull(t *testing.T) {
	for percent, want := range map[float64]time.Duration{96: 5 * time.Second, 100: 80 * time.Second} {
		h := newFakeHost(defaults, percent)
		h.run(10 * time.Second)
		h.allWaiting = true
		if got := h.until(func() bool { return !h.holding }); (got - want).Abs() > 3*tick {
			t.Errorf("at %v%% it ended after %s, want %s", percent, got, want)
		}
	}
}

func TestAHoldWaitsForAPassThatIsStillAtWork(t *testing.T) {
	h := newFakeHost(defaults, 96)
	h.ends, h.allWaiting = neverEnds[effect.Prune], true
	if held := h.heldFor(time.Minute, steady(96)); held != time.Minute {
		t.Errorf("new jobs waited for %s", held)
	}
}
