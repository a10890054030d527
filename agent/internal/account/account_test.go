package account

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const gib = 1 << 30

var start = time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

// newBook has each slot take a new crate every 100 s.
func newBook() *Book {
	return New(start, false, tally.Period{}, func(_ rustwide.Slot, when time.Time) string {
		return fmt.Sprint("crate", int(when.Sub(start).Seconds())/100)
	})
}

func TestAPeriodHasOneHourOneExperimentAndOneMode(t *testing.T) {
	b, workers := newBook(), make([]crater.Worker, 8)
	for second := 1; second <= 3*3600; second++ {
		b.AddJob(at(second), map[bool]string{true: "pr-1", false: "pr-2"}[second <= 5400])
		b.Step(at(second), Moment{Workers: workers, DryRun: second > 10000, Held: 2})
	}
	b.Close(at(3 * 3600))
	closed, _ := b.TakeChanges()
	var got []string
	for _, p := range closed {
		got = append(got, fmt.Sprint(p.Experiment, " ", p.DryRun, " ", p.JobsRun))
	}
	if want := []string{"pr-1 false 3600", "pr-1 false 1800", "pr-2 false 3600", "pr-2 false 1001", "pr-2 true 799"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if sum := b.Total(); sum.JobsRun != 3*3600 || sum.Seconds != 3*3600 || sum.WorkerSeconds != 8*sum.Seconds || sum.Waits.Hold != 2*sum.Seconds {
		t.Errorf("the total is %+v", sum)
	}
}

func TestAJobCountsOnceWithTheMostOfItsSandboxes(t *testing.T) {
	const slot = "worker-0-tc1"
	b := newBook()
	b.AddSandbox(at(5), slot, at(1), tally.Footprint{TargetBytes: 24 * gib})
	b.AddSandbox(at(9), slot, at(6), tally.Footprint{TargetBytes: gib, LayerBytes: 2 * gib})
	b.AddSandbox(at(102), slot, at(101), tally.Footprint{TargetBytes: 40 << 20})
	b.AddSandbox(at(103), slot, at(6), tally.Footprint{MemoryBytes: gib}) // its walk was late
	if writer := b.TargetWriters()[slot]; writer.Crate != "crate0" {
		t.Errorf("the target is charged to %+v", writer)
	}
	b.Step(at(500), Moment{})
	got := b.Open(true).Footprints
	want := []tally.Footprint{{Crate: "crate0", TargetBytes: 24 * gib, LayerBytes: 2 * gib, MemoryBytes: gib}, {Crate: "crate1", TargetBytes: 40 << 20}}
	if !slices.Equal(got.Largest, want) || got.Jobs[tally.Target].Jobs() != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestAPurgeCostsEachWorkerTheTimeSinceItsLastSandbox(t *testing.T) {
	b, m := newBook(), Moment{Workers: []crater.Worker{{Name: "worker-0"}, {Name: "worker-1"}}}
	b.AddPurge(crater.Purge{Stage: crater.PurgeWaiting, At: at(10)})
	m.Exits = []probes.Exit{{Worker: "worker-0-tc2", At: at(5)}, {Worker: "worker-1-tc2", At: at(100)}}
	b.Step(at(100), m)
	b.AddPurge(crater.Purge{Stage: crater.PurgeDeleting, At: at(101)})
	b.AddPurge(crater.Purge{Stage: crater.PurgeOver, At: at(110)})
	b.AddPurge(crater.Purge{Stage: crater.PurgeCaches, At: at(200)})
	b.AddPurge(crater.Purge{Stage: crater.PurgeOver, At: at(210)})
	if sum := b.Total(); sum.CraterPurges != 1 || sum.Waits.Purge != 100+10 {
		t.Errorf("got %+v", sum.Counts)
	}
}

func TestWhichJobsWouldHaveBeenSaved(t *testing.T) {
	full := func(planned uint64, contained ...incident.Containment) incident.Incident {
		return incident.Incident{
			Resource: incident.WorkspaceDisk, Cause: crater.CauseDiskFull, Contained: contained, Totals: []incident.Total{{Bytes: planned}},
			Readings: []incident.Reading{{Resource: incident.WorkspaceDisk, TotalBytes: 375 * gib}},
		}
	}
	dead := incident.Incident{Resource: incident.Host, Cause: crater.CauseHostFault}
	for name, c := range map[string]struct {
		in      incident.Incident
		second  int
		written uint64
		change  func(*incident.Job)
		want    incident.Remedy
	}{
		"a prune gives room":           {in: full(50 * gib), want: incident.ByPruning},
		"a prune gives too little":     {in: full(gib)},
		"it filled the disk":           {in: full(50 * gib), written: 100 * gib},
		"it is large, and would fit":   {in: full(240 * gib), written: 100 * gib, want: incident.ByPruning},
		"another job is given up":      {in: full(0, incident.Containment{Crate: "hog", GivenUp: true}), want: incident.ByContaining},
		"it is given up":               {in: full(50*gib, incident.Containment{Crate: "job", GivenUp: true})},
		"no probe saw the disk full":   {in: full(50 * gib), change: func(j *incident.Job) { j.Verdict = incident.Unconfirmed }},
		"the crate is to blame":        {in: full(50 * gib), change: func(j *incident.Job) { j.Blame = crater.BlameCrate }},
		"it ran as the hold began":     {in: dead, second: 11},
		"it would have been held":      {in: dead, second: 15, want: incident.ByWaiting},
		"it failed before the verdict": {in: dead, second: 99},
		"it came after the suspension": {in: dead, second: 101, want: incident.ByFence},
		"it came long after the fence": {in: dead, second: 5000, want: incident.ByFence},
	} {
		var e Estimate
		for second := range 200 {
			stage := map[int]incident.FenceStage{10: incident.Suspended, 11: incident.WouldFence}[second/10]
			e.Step(at(second), stage, second/10 == 1)
		}
		job := incident.Job{Job: crater.Job{Crate: "job", Blame: crater.BlameHost}, At: at(c.second), Verdict: incident.Confirmed}
		if c.change != nil {
			c.change(&job)
		}
		if got := e.SavedBy(c.in, job, c.written); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestBytesStayWithTheirJobThroughALaggingLogAndARemoval(t *testing.T) {
	const slot = "worker-0-tc1"
	logged := "small"
	b := New(start, false, tally.Period{}, func(rustwide.Slot, time.Time) string { return logged })
	b.AddJob(at(1), "pr-1")
	b.AddSandbox(at(5), slot, at(1), tally.Footprint{TargetBytes: gib})
	b.AddSandbox(at(9), slot, at(6), tally.Footprint{TargetBytes: 24 * gib})
	logged = "hog"
	b.AddSandbox(at(10), slot, at(6), tally.Footprint{TargetBytes: 24 * gib})
	if writer := b.TargetWriters()[slot]; writer.Crate != "hog" || b.WrittenBy("hog", crater.AreaWorkspace) != 24*gib {
		t.Errorf("the target is charged to %+v", writer)
	}
	b.AddAction(incident.Action{At: at(11), Kind: incident.Target, What: "builds/" + slot + "/target"})
	b.AddJob(at(12), "pr-2")
	closed, _ := b.TakeChanges()
	want := []tally.Footprint{{Crate: "hog", TargetBytes: 24 * gib}, {Crate: "small", TargetBytes: gib}}
	if got := closed[0].Footprints; !slices.Equal(got.Largest, want) || got.Jobs[tally.Target].Jobs() != 2 {
		t.Errorf("the first experiment has %+v", got)
	}
	if writers, next := b.TargetWriters(), b.Open(true).Footprints.Largest; len(writers)+len(next) > 0 {
		t.Errorf("the removed target is charged to %v, and the next experiment has %v", writers, next)
	}
}
