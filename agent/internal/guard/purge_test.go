package guard

import (
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func (h *fakeHost) sawPurge(stage crater.PurgeStage) {
	h.take(h.guard().SawPurge(h.Now, crater.Purge{Stage: stage, At: h.Now}))
}

func TestWhileCraterWaitsTheDiskIsPrunedAndNoJobIsHeld(t *testing.T) {
	h := newFakeHost(defaults, 100)
	h.run(time.Second)
	h.sawPurge(crater.PurgeWaiting)
	before := count[effect.Prune](h)
	if held := h.heldFor(time.Minute, steady(100)); held > 0 || count[effect.Prune](h) < before+60 {
		t.Errorf("new jobs waited for %s, and %d passes ran", held, count[effect.Prune](h)-before)
	}
	h.sawPurge(crater.PurgeOver)
	wantAbout(t, "the hold was back", h.until(func() bool { return h.holding }), 0)
}

func TestLinesCannotKeepTheHoldOffForGood(t *testing.T) {
	h := newFakeHost(defaults, 100)
	h.ends = neverEnds[effect.Prune]
	h.step()
	wantAbout(t, "the hold was back", h.until(func() bool {
		h.sawPurge(crater.PurgeWaiting)
		return h.holding && count[effect.Log](h) > 0 && h.guard().Purge() == ""
	}), 15*time.Minute)
}

func TestNothingIsRemovedWhileCraterDeletes(t *testing.T) {
	for _, stage := range []crater.PurgeStage{crater.PurgeDeleting, crater.PurgeCaches} {
		h := newFakeHost(defaults, 70)
		h.ends = func(e effect.Effect) bool { return !is[effect.Prune](e) && !is[effect.Repair](e) }
		next[effect.Repair](h)
		h.fill(90)
		next[effect.Prune](h)
		h.sawPurge(stage)
		if count[effect.StopPrune](h) != 1 || count[effect.StopRepair](h) != 2 {
			t.Fatalf("%s: got %+v", stage, h.asked)
		}
		h.ends = func(effect.Effect) bool { return true }
		h.guard().RepairAfresh()
		h.heldFor(2*time.Minute, func(elapsed time.Duration) float64 { return 90 - elapsed.Minutes() })
		if count[effect.Prune](h) != 1 || count[effect.Repair](h) != 1 || h.guard().Stuck() {
			t.Errorf("%s: %d passes and %d repairs, and %+v", stage, count[effect.Prune](h), count[effect.Repair](h), h.Last())
		}
		h.sawPurge(crater.PurgeOver)
		wantAbout(t, "pruning went on", next[effect.Prune](h), 0)
	}
}

func TestAPurgeGoesAheadOnADiskThatWasCuredWhileItWaited(t *testing.T) {
	h := newFakeHost(defaults, 70)
	h.step()
	h.sawPurge(crater.PurgeWaiting) // ahead of the reading
	h.heldFor(time.Second, steady(81))
	h.heldFor(5*time.Minute, steady(65))
	if h.sawPurge(crater.PurgeDeleting); h.guard().Purge() != crater.PurgeDeleting {
		t.Error("it was not believed")
	}
}

func TestALineThatNoReadingBearsOutChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		percent float64
		stage   crater.PurgeStage
		age     time.Duration
	}{
		"a wait under crater's level":     {77, crater.PurgeWaiting, 0},
		"a deletion under crater's level": {77, crater.PurgeDeleting, 0},
		"a new experiment under half":     {40, crater.PurgeCaches, 0},
		"an old wait":                     {90, crater.PurgeWaiting, time.Hour},
		"an old deletion":                 {90, crater.PurgeDeleting, time.Minute},
		"a deletion in the future":        {90, crater.PurgeDeleting, -time.Hour},
	} {
		h := newFakeHost(defaults, c.percent)
		h.step()
		h.take(h.guard().SawPurge(h.Now, crater.Purge{Stage: c.stage, At: h.Now.Add(-c.age)}))
		for range 3 * time.Second / tick {
			if h.step(); h.guard().Purge() != "" {
				t.Fatalf("%s was believed", name)
			}
		}
		if h.heldFor(time.Second, steady(90)); h.guard().Purge() != "" {
			t.Errorf("%s was believed later", name)
		}
	}
}

func TestADeletionIsBelievedOnlyWhileTheDiskFalls(t *testing.T) {
	for name, c := range map[string]struct {
		perSecond float64
		want      time.Duration
	}{
		"a still disk":       {0, 10 * time.Second},
		"a rising disk":      {0.33, 1500 * time.Millisecond},
		"a fall with no end": {-0.001, 10 * time.Minute},
	} {
		h := newFakeHost(defaults, 90)
		h.step()
		began := h.Now
		repeat := func() {
			h.sawPurge(crater.PurgeDeleting)
			h.fill(90 + c.perSecond*(h.Now.Sub(began)+tick).Seconds())
			h.step()
		}
		wantAbout(t, name+" was pruned again", h.Until(repeat, func() bool { return count[effect.Prune](h) > 1 }), c.want)
		wantAbout(t, name+": the next line was believed", h.Until(repeat, func() bool { return h.guard().Purge() != "" }), craterLooksEvery/2-tick)
	}
}

func TestADiskWithRoomIsLeftToThePurgeThatWaits(t *testing.T) {
	h := newFakeHost(defaults, 81)
	h.run(time.Second)
	h.sawPurge(crater.PurgeWaiting)
	before := count[effect.Prune](h)
	if h.run(time.Minute); count[effect.Prune](h) > before {
		t.Error("a pass began that the deletion could run into")
	}
	h.fill(86)
	wantAbout(t, "a disk with little room was pruned", next[effect.Prune](h), 0)
}

func TestADeletionIsBelievedAfterAWaitOfAnyLength(t *testing.T) {
	h := newFakeHost(defaults, 81)
	h.step()
	h.sawPurge(crater.PurgeWaiting)
	h.heldFor(time.Hour, steady(77))
	h.ends = neverEnds[effect.Prune]
	next[effect.Prune](h)
	if h.sawPurge(crater.PurgeDeleting); count[effect.StopPrune](h) != 1 {
		t.Error("the pass went on under it")
	}
}

func TestADiskThatIsLeftToCraterIsNotStuckAndItsIncidentTellsOfThePurge(t *testing.T) {
	h := newFakeHost(defaults, 81)
	h.run(3 * time.Second)
	h.RecordPass(resource, []incident.Kept{{Kind: incident.Target, Count: 8}})
	h.sawPurge(crater.PurgeWaiting)
	if h.run(time.Minute); h.Last().Stuck || h.Last().Next != "" {
		t.Errorf("while crater waits: %+v", h.Last())
	}
	h.sawPurge(crater.PurgeDeleting)
	h.fill(10)
	if h.run(time.Minute); !strings.Contains(h.Last().Reason, "crater purged") || len(h.Last().Kept) > 0 {
		t.Errorf("afterwards: %+v", h.Last())
	}
}
