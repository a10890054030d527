package guard

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// fullSize is 375 GB of ext4 that keeps 5% for root, with so many bytes in use.
func fullSize(used uint64) probes.Disk {
	const capacity, kept = 368 * gib, 75 * gib / 4
	free := capacity - used
	available := free - min(free, kept)
	return probes.Disk{CapacityBytes: capacity, TotalBytes: used + available, FreeBytes: available, RootBytes: free - available}
}

// slowPass has the next pass take so long, of which it waits a part for cargo's lock.
func (h *fakeHost) slowPass(takes, waits time.Duration) {
	h.ends = neverEnds[effect.Prune]
	next[effect.Prune](h)
	h.run(takes - tick)
	h.ends, h.result.Waited = func(effect.Effect) bool { return true }, waits
	h.step()
	h.result.Waited = 0
}

func TestTheRestAfterASlowPass(t *testing.T) {
	for name, c := range map[string]struct {
		percent, rate float64
		waits, want   time.Duration
	}{
		"is as long as its work":              {percent: 77, want: 45 * time.Second},
		"leaves out the wait for the lock":    {percent: 77, waits: 42 * time.Second, want: 3 * time.Second},
		"is short near full, after a wait":    {percent: 99, waits: 45 * time.Second, want: tick},
		"is a second near full, after work":   {percent: 99, want: time.Second},
		"is a second on the way to the purge": {percent: 77, rate: 0.003, want: time.Second},
	} {
		h := newFakeHost(defaults, c.percent)
		h.fillAt(c.rate)
		h.slowPass(45*time.Second, c.waits)
		wantAbout(t, "it "+name+": the next pass came", next[effect.Prune](h), c.want)
	}
}

func TestAWorkspaceThatCraterWouldPurgeIsTriedEveryTwoSeconds(t *testing.T) {
	h := newFakeHost(defaults, 81)
	h.run(2 * time.Minute)
	next[effect.Prune](h)
	wantAbout(t, "the next pass came", next[effect.Prune](h), 2*time.Second)
}

// fillAt has the disk fill by a share of it each second.
func (h *fakeHost) fillAt(share float64) {
	h.reading.Growth.Rate.Bytes = share * float64(h.reading.Reading.Value.TotalBytes)
}

func TestAPruneStartsTenSecondsAheadOfThePurgeAtFullSize(t *testing.T) {
	for _, mibPerSecond := range []uint64{200, 400, 1229, 2500} {
		for _, waited := range []time.Duration{tick, 330 * time.Second} {
			h := newFakeHost(defaults, 77)
			h.slowPass(waited, waited)
			used := uint64(228 * gib) // the low mark
			var history []probes.Reading[probes.Disk]
			for before := count[effect.Prune](h); count[effect.Prune](h) == before; h.step() {
				used += mibPerSecond << 20 / uint64(time.Second/tick)
				history = append(history, probes.Reading[probes.Disk]{At: h.Now, State: probes.StateOK, Value: fullSize(used)})
				h.reading.Reading.Value, h.reading.Growth = fullSize(used), plan.GrowthOf(plan.DiskSamples(history))
			}
			prunes, _ := all[effect.Prune](h)
			p, d := prunes[len(prunes)-1], fullSize(used)
			rate := float64(mibPerSecond<<20) / float64(d.TotalBytes)
			ahead := (float64(d.FreeBytes) - 0.2*float64(d.CapacityBytes)) / float64(mibPerSecond<<20)
			early := d.Used() < levels.High && ahead > 10
			if ahead < 10-tick.Seconds() || early || math.Abs(p.Limit-0.789) > 0.001 || math.Abs(p.FillRate/rate-1) > 0.01 {
				t.Errorf("at %d MiB/s, after a wait of %s: %+v came %.1f s ahead", mibPerSecond, waited, p, ahead)
			}
		}
	}
}

func TestARemovalDoesNotHideTheFillRateFromTheNextPass(t *testing.T) {
	h := newFakeHost(defaults, 77)
	h.reading.Workspace, h.reading.Engine = false, true
	h.fillAt(0.003)
	next[effect.Prune](h)
	h.take(h.guard().Removed(h.Now, incident.Action{Kind: incident.Image}))
	h.fillAt(0)
	h.run(time.Minute)
	prunes, _ := all[effect.Prune](h)
	if second, last := prunes[1], prunes[len(prunes)-1]; math.Abs(second.FillRate-0.003) > 1e-9 || second.Limit != 1 || last.FillRate != 0 {
		t.Errorf("the second pass was %+v, and the last %+v", second, last)
	}
}

func TestADiskIsFullOnlyWhenRootsBlocksAreGone(t *testing.T) {
	h := newFakeHost(defaults, 100)
	h.reading.Reading.Value = fullSize(349*gib + gib/4)
	h.run(5 * time.Second)
	if in := h.Last(); in.Cause != incident.DiskPressure || in.Severity == incident.Critical || in.HeldSeconds > 0 ||
		!strings.Contains(in.Reason, "kept for root") {
		t.Errorf("with 19 GiB to write: %+v", in)
	}
	h.reading.Reading.Value = fullSize(368 * gib)
	h.run(10 * time.Second)
	if in := h.Last(); in.Cause != crater.CauseDiskFull || in.Severity != incident.Critical || !h.holding || strings.Contains(in.Reason, "root") {
		t.Errorf("with nothing to write: %+v", in)
	}
}

func TestALongPassEarnsNoLongRestAtCratersLevel(t *testing.T) {
	h := newFakeHost(defaults, 81)
	h.ends = neverEnds[effect.Prune]
	next[effect.Prune](h)
	h.run(40 * time.Second)
	h.result.Removed, h.ends = true, func(effect.Effect) bool { return true }
	wantAbout(t, "the next pass began", next[effect.Prune](h), 2*moment)
}

func TestWhatAPassHasFreedCountsBeforeItEnds(t *testing.T) {
	h := newFakeHost(defaults, 80)
	h.ends = neverEnds[effect.Prune]
	next[effect.Prune](h)
	h.take(h.guard().Removed(h.Now, incident.Action{Kind: incident.Target, Bytes: gib}))
	if h.step(); h.Last().FreedBytes != gib {
		t.Errorf("freed %d", h.Last().FreedBytes)
	}
}

func TestAPassThatWaitsOnATightDiskIsSoonStuck(t *testing.T) {
	h := newFakeHost(defaults, 97)
	h.ends = neverEnds[effect.Prune]
	h.step()
	wantAbout(t, "it was stuck", h.until(h.guard().Stuck), settleTime)
}
