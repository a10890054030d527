package guard

import (
	"testing"
	"time"

	"pgregory.net/rapid"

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

func TestFutileHoldReturnsOnlyForAFullDisk(t *testing.T) {
	hold, now := holdBudget{limit: 12 * time.Second}, time.Unix(1e9, 0)
	run := func(worst pressure, seconds int) (held int) {
		for range seconds {
			if now = now.Add(time.Second); hold.step(now, worst, hold.on, false) {
				held++
			}
		}
		return held
	}
	if held := run(tight, 100); held != 12 {
		t.Errorf("a tight disk was held for %d s, want one budget", held)
	}
	if held := run(full, 100); held < 50 {
		t.Errorf("a full disk was held for only %d s", held)
	}
}
