package drill

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestASeedFixesTheWorkload(t *testing.T) {
	if !reflect.DeepEqual(design(1), design(1)) {
		t.Error("one seed gave two workloads")
	}
	if reflect.DeepEqual(design(1).crates, design(2).crates) {
		t.Error("two seeds gave one workload")
	}
	flaws := map[rig.Flaw]int{}
	for _, p := range design(3).crates {
		flaws[p.Flaw]++
	}
	if flaws[rig.CompileError] != brokenCrates || flaws[rig.MemoryHog] != hungryCrates {
		t.Errorf("flaws = %v", flaws)
	}
}

func TestOptions(t *testing.T) {
	all := Options{Seeds: 1, Scenarios: Scenarios(), Policies: Policies()}
	if got := all.trials(1); all.Validate() != nil || len(got) != 15 || got[0].policy != Crater {
		t.Errorf("trials = %v, %v", got, all.Validate())
	}
	for want, o := range map[string]Options{
		`"rm" is not a policy`:   {Seeds: 1, Scenarios: Scenarios(), Policies: []Policy{"rm"}},
		`"x" is not a scenario`:  {Seeds: 1, Scenarios: []Scenario{"x"}, Policies: Policies()},
		"at least 1":             {Scenarios: Scenarios(), Policies: Policies()},
		"faults runs only under": {Seeds: 1, Scenarios: []Scenario{WithFaults}, Policies: []Policy{Cron}},
	} {
		if err := o.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOutcomes(t *testing.T) {
	roomy, full := rig.Usage{Free: rig.GiB}, rig.Usage{}
	run := Run{policy: Cron, outage: span{30, 35}, samples: []sample{{5, roomy, roomy}, {15, roomy, full}, {25, roomy, roomy}}}
	early, whileFull, late, inOutage := span{0, 10}, span{10, 20}, span{20, 29}, span{29, 40}
	for _, c := range []struct {
		name   string
		flaw   rig.Flaw
		failed rig.Stage
		log    string
		during span
		want   outcome
	}{
		{"passes on a full disk", rig.NoFlaw, "", "", whileFull, good},
		{"its own error", rig.CompileError, rig.StageBuild, "error[E0308]", early, good},
		{"its own appetite", rig.MemoryHog, rig.StageBuild, "signal: 9, SIGKILL", early, good},
		{"a bad crate that never got to fail", rig.CompileError, rig.StageFetch, "No space left on device", early, lost},
		{"silent on a full disk", rig.NoFlaw, rig.StageBuild, "bus error", whileFull, lost},
		{"a file that a full disk cut short", rig.NoFlaw, rig.StageFetch, "failed to unpack", late, lost},
		{"cut short with no full disk", rig.NoFlaw, rig.StageFetch, "failed to unpack", early, broken},
		{"evicted while the disk was full", rig.NoFlaw, rig.StageBuild, "but --frozen was specified", whileFull, broken},
		{"dockerd was down", rig.NoFlaw, rig.StageSandbox, "Cannot connect to the Docker daemon", inOutage, interrupted},
		{"its source went while dockerd was down", rig.NoFlaw, rig.StageBuild, "couldn't read src/lib.rs: No such file", inOutage, broken},
		{"evicted in a later attempt", rig.NoFlaw, rig.StageBuild, "No space left on device\n[INFO] checking a\n--frozen was specified", whileFull, broken},
		{"evicted while dockerd was down", rig.NoFlaw, rig.StageBuild, "offline mode", inOutage, broken},
		{"unexplained", rig.NoFlaw, rig.StageBuild, "", late, broken},
	} {
		j := job{Result: rig.Result{Failed: c.failed, Output: c.log}, flaw: c.flaw, during: c.during}
		if got := run.outcomeOf(j); got != c.want {
			t.Errorf("%s: %s, want %s", c.name, got, c.want)
		}
	}
}

func TestScore(t *testing.T) {
	one := func(name string, flaw rig.Flaw, o outcome, attempts int) job {
		return job{Result: rig.Result{Crate: rig.Crate{Name: name, Version: "1"}, Toolchain: "try#2", Attempts: attempts}, flaw: flaw, outcome: o}
	}
	jobs := []job{
		one("named", rig.NoFlaw, lost, 1), one("hog", rig.MemoryHog, good, 1), one("typo", rig.CompileError, good, 1),
		one("unseen", rig.NoFlaw, lost, 1), one("vague", rig.NoFlaw, lost, 1),
		one("innocent", rig.NoFlaw, good, 1), one("greedy", rig.MemoryHog, good, 1),
		one("retried", rig.NoFlaw, good, 2), one("fine", rig.NoFlaw, good, 1),
	}
	got := score(jobs, []rig.Incident{{Jobs: []rig.IncidentJob{
		{Crate: "named-1", Toolchain: "2", Blame: "host"}, {Crate: "hog-1", Blame: "sandbox-limit"},
		{Crate: "unseen-1", Toolchain: "master#1", Blame: "host"}, {Candidates: []string{"vague-1", "fine-1"}, Blame: "host"},
		{Crate: "innocent-1", Blame: "host"}, {Crate: "greedy-1", Blame: "host"}, {Crate: "retried-1", Blame: "host"},
		{Candidates: []string{"fine-1", "hog-1"}, Blame: "host"}, {Crate: "never-ran-1", Blame: "host"},
	}}})
	if got.Right != 2 || got.Own != 1 || got.Unnamed != 1 || got.Missed != 1 || got.Wrong != 6 {
		t.Errorf("got %+v", got)
	}
}

func TestReports(t *testing.T) {
	samples := []sample{{at: 0}, {at: time.Minute}}
	runs := []Run{
		{scenario: BothDisks, policy: Sidecar, jobs: []job{{outcome: good}, {outcome: broken}}, took: time.Minute, refetched: 50, samples: samples, diagnosis: &Diagnosis{}},
		{scenario: BothDisks, policy: Crater, jobs: []job{{outcome: good}, {outcome: lost}}, took: time.Minute, refetched: 100, samples: samples},
	}
	var lines, table bytes.Buffer
	rigtest.Check(t, errors.Join(WriteJSON(&lines, Sum(runs)), WriteTable(&table, Sum(runs))))
	if want := `{"scenario":"both","policy":"crater","seeds":1,"jobs":2,"good":1,"lost":1,"broken":0,`; !strings.HasPrefix(lines.String(), want) {
		t.Errorf("JSON:\n%s", &lines)
	}
	for _, want := range []string{"- met: loses no job", "NOT MET: breaks no job (1)", "- met: fetches again", "NOT MET: stalls", "NOT MET: blames"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &table)
		}
	}
	var svg struct {
		Curves []struct{} `xml:"polyline"`
		Rings  []struct{} `xml:"circle"`
	}
	rigtest.Check(t, xml.Unmarshal(Chart(runs), &svg))
	if len(svg.Curves) != 4 || len(svg.Rings) != 2 {
		t.Errorf("%d curves and %d rings; want two curves a panel, and a ring each for the legend and the job", len(svg.Curves), len(svg.Rings))
	}
}

// With no clean-up nothing can be broken, and a crate bigger than the disk is lost.
func TestTheTruthOnARealHost(t *testing.T) {
	rigtest.Check(t, Need())
	b := blueprint{seed: 1, crates: []part{
		{Package: rig.Package{Name: "fine"}},
		{Package: rig.Package{Name: "typo", Flaw: rig.CompileError}},
		{Package: rig.Package{Name: "bulky", Artifact: 20 * rig.MiB}},
	}}
	w, err := publish(t.Context(), b)
	rigtest.Check(t, err)
	defer w.upstream.Close()
	o := Options{Progress: io.Discard, Keep: t.TempDir()}
	run, err := o.run(t.Context(), w, trial{scenario{name: WorkspaceOnly, workspace: 16 * rig.MiB, boot: tightDisk}, None})
	rigtest.Check(t, err)
	for _, j := range run.jobs {
		if j.outcome == broken || (j.Crate.Name == "bulky" && j.outcome != lost) {
			t.Errorf("%s: %v", j.outcome, j.Err())
		}
	}
	if len(run.jobs) != 6 || !rig.Exists(o.Keep+"/"+run.name()+"/stream.log") {
		t.Errorf("%d jobs, or no logs kept", len(run.jobs))
	}
}

// The drill's zero for broken jobs means something only if it can tell one.
func TestCarelessCleanUpIsCountedAsBroken(t *testing.T) {
	rigtest.Check(t, Need())
	w, err := publish(t.Context(), blueprint{
		libraries: []part{{Package: rig.Package{Name: "lib"}}},
		crates:    []part{{Package: rig.Package{Name: "app"}, deps: []string{"lib"}}},
	})
	rigtest.Check(t, err)
	defer w.upstream.Close()
	h, err := newHost(t.Context(), scenario{workspace: tightDisk, boot: tightDisk})
	rigtest.Check(t, err)
	defer h.close()
	hand, err := (&shift{host: h}).newHand(t.Context(), w, 0)
	rigtest.Check(t, err)
	hand.admitted = func() {}
	rigtest.Check(t, hand.worker.Prepare(t.Context(), w.tasks[0].crate).Err())
	rigtest.Check(t, rig.Sleep(t.Context(), 1100*time.Millisecond)) // cargo's records are in seconds
	rigtest.Check(t, collectCargo(t.Context(), h.workspace, 0))
	j := job{Result: hand.worker.Build(t.Context()), during: span{0, 10}}
	// Neither a full disk nor an outage at the same time excuses it.
	run := Run{policy: Sidecar, outage: span{0, 10}, samples: []sample{{at: 5}}}
	if got := run.outcomeOf(j); got != broken {
		t.Errorf("%s: %v", got, j.Err())
	}
}
