package plan

import (
	"math"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/mark"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const gib = 1 << 30

func disk(bytesUsed, inodesUsed uint64) probes.Disk {
	return probes.Disk{TotalBytes: 100 * gib, FreeBytes: (100 - bytesUsed) * gib, TotalInodes: 100_000, FreeInodes: (100 - inodesUsed) * 1000}
}

var levels = Levels{Low: 0.65, High: 0.75, Hold: 0.95}

func TestLevelsAreOrderedWhateverTheMarks(t *testing.T) {
	got := Marks{High: mark.Percent(70), Low: mark.Free(10 * gib), Hold: mark.Percent(50)}.On(disk(0, 0))
	if want := (Levels{Low: 0.7, High: 0.7, Hold: 0.7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestStartAndNeed(t *testing.T) {
	for _, c := range []struct {
		name    string
		disk    probes.Disk
		rate    float64
		trigger Trigger
		need    Need
	}{
		{"roomy", disk(50, 10), 0, NoTrigger, Need{}},
		{"between the marks", disk(70, 10), 0, NoTrigger, Need{Bytes: 5 * gib}},
		{"bytes over", disk(80, 10), 0, OverMark, Need{Bytes: 15 * gib}},
		{"inodes over", disk(10, 90), 0, OverMark, Need{Inodes: 25_000}},
		{"filling fast", disk(70, 10), 0.06, Filling, Need{Bytes: 5 * gib}},
		{"filling fast with nothing to free", disk(60, 10), 0.4, NoTrigger, Need{}},
		{"no inode limit", probes.Disk{TotalBytes: gib, FreeBytes: gib}, 0, NoTrigger, Need{}},
	} {
		if got := Start(c.disk, levels, 1, c.rate, 10*time.Second); got != c.trigger {
			t.Errorf("%s: trigger %q, want %q", c.name, got, c.trigger)
		}
		if got := NeedFor(c.disk, levels.Low); got != c.need {
			t.Errorf("%s: need %+v, want %+v", c.name, got, c.need)
		}
	}
}

func TestAWorkspaceIsPrunedAheadOfCratersPurge(t *testing.T) {
	for rate, want := range map[float64]Trigger{0.012: Filling, 0.008: NoTrigger} {
		if got := Start(disk(70, 0), levels, PurgeLevel(disk(70, 0)), rate, 10*time.Second); got != want {
			t.Errorf("at %v a second: %q, want %q", rate, got, want)
		}
	}
}

func TestCraterCountsRootsBlocksAsUsed(t *testing.T) {
	d := probes.Disk{CapacityBytes: 100 * gib, TotalBytes: 95 * gib, FreeBytes: 20 * gib}
	if got := PurgeLevel(d); math.Abs(got-d.Used()) > 1e-9 || math.Abs(got-0.789) > 0.001 {
		t.Errorf("crater purges at %v, and with a fifth of all blocks available the disk is at %v", got, d.Used())
	}
}

func TestAHoldMarkOfFreeSpaceCountsRootsBlocks(t *testing.T) {
	d := probes.Disk{TotalBytes: 95 * gib, FreeBytes: 3 * gib, RootBytes: 5 * gib}
	if got := (Marks{High: mark.Percent(75), Hold: mark.Free(8 * gib)}).On(d).Hold; math.Abs(got-d.Writable().Used()) > 1e-9 {
		t.Errorf("the mark is %v, and with that much to write the disk is at %v", got, d.Writable().Used())
	}
}

func history(step time.Duration, used ...uint64) []probes.Reading[probes.Disk] {
	var h []probes.Reading[probes.Disk]
	for i, u := range used {
		h = append(h, probes.Reading[probes.Disk]{At: time.Unix(0, 0).Add(time.Duration(i) * step), State: probes.StateOK, Value: disk(u, 0)})
	}
	return h
}

func TestForecast(t *testing.T) {
	if got := Forecast(history(time.Second, 50, 55, 60, 65, 70)).Round(time.Second); got != 6*time.Second {
		t.Errorf("a steady rise is full in %s, want 6s", got)
	}
	for name, used := range map[string][]uint64{
		"unread": {}, "flat": {50, 50, 50, 50}, "falling": {70, 60, 50}, "one large file": {50, 50, 50, 70}, "one file, then flat": {50, 70, 70, 70}, "short": {50, 70},
	} {
		if got := Forecast(history(SlowestSample, used...)); got != Never {
			t.Errorf("%s is full in %s, want never", name, got)
		}
	}
	var slow []uint64 // it gains 1% in every 10 s
	for i := range uint64(360) {
		slow = append(slow, 34+i/20)
	}
	if got := Forecast(history(SlowestSample, slow...)); got < 8*time.Minute || got > 10*time.Minute {
		t.Errorf("a rise in rare steps is full in %s, want about 9m", got)
	}
}

func TestSamplingQuickensAsRoomShrinks(t *testing.T) {
	last, marks := SlowestSample, Marks{High: mark.Percent(75)}
	for used := range uint64(101) {
		every := SampleEvery(history(time.Second, used), marks)
		if every > last || every < FastestSample {
			t.Fatalf("at %d%% it is %s, after %s", used, every, last)
		}
		last = every
	}
	if last != FastestSample || SampleEvery(history(time.Second, 0, 25, 50), marks) >= SlowestSample {
		t.Error("a full or fast-filling disk is not sampled faster")
	}
	marks.High = mark.Percent(60.01)
	if SampleEvery(history(time.Minute, 59, 60), marks) != FastestSample || SampleEvery(history(time.Minute, 60, 60), marks) != SlowestSample {
		t.Error("just under the high mark, want the fastest pace only for a disk that moves")
	}
}

func TestWorthwhile(t *testing.T) {
	for _, c := range []struct {
		used, gain uint64
		want       bool
	}{{66, 1, true}, {75, 1, false}, {76, 3, true}, {88, 3, false}, {88, 6, true}, {99, 1, true}, {100, 0, false}} {
		if got := Worthwhile(disk(c.used, 0), levels, c.gain*gib, 0); got != c.want {
			t.Errorf("%d GiB on a disk at %d%%: %t, want %t", c.gain, c.used, got, c.want)
		}
	}
}

func TestAnyRealRoomMattersOnAFullDisk(t *testing.T) {
	if !Worthwhile(disk(100, 0), levels, 100<<20, 0) || Worthwhile(disk(100, 0), levels, 4096, 0) {
		t.Error("want 100 MiB to matter, and one block not to")
	}
}

func TestASharedDiskGetsTheLowerOfEachMark(t *testing.T) {
	if got, want := levels.Stricter(Levels{Low: 0.5, High: 0.8, Hold: 0.9}), (Levels{Low: 0.5, High: 0.75, Hold: 0.9}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestADiskThatHasStoppedGrowingHasNoForecast(t *testing.T) {
	var history []probes.Reading[probes.Disk]
	for i := range 400 { // it gains 2% a second for 40 s
		used := uint64(100 + 2*i)
		history = append(history, probes.Reading[probes.Disk]{
			At: time.UnixMilli(int64(100 * i)), State: probes.StateOK, Value: probes.Disk{TotalBytes: 1000, FreeBytes: 1000 - used},
		})
	}
	if got := Forecast(history); got.Round(time.Second) != 5*time.Second {
		t.Errorf("while it grows: %s", got)
	}
	for i := range 200 {
		last := history[len(history)-1]
		last.At = last.At.Add(100 * time.Millisecond)
		if history = append(history, last); i >= 20 && Forecast(history) != Never {
			t.Fatalf("%d readings after it stopped: %s", i, Forecast(history))
		}
	}
}
