package drill

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestOptionsPickTheRuns(t *testing.T) {
	for want, o := range map[string]Options{
		"[busy-lock-crater-seed0 busy-lock-script-seed0 busy-lock-sidecar-seed0]": {Seeds: 1, Quick: true, Scenarios: []Scenario{BusyLock}},
		"[steady-rotate-seed4 steady-rotate-seed5]":                               {Seeds: 2, FirstSeed: 4, Scenarios: []Scenario{Steady}, Policies: []Policy{Rotate}},
	} {
		if got := fmt.Sprint(o.trials()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	all, quick := Options{Seeds: 1}.trials(), Options{Seeds: 1, Quick: true}.trials()
	if len(all) < len(scenarios) || len(quick) == 0 || len(quick) >= len(all) {
		t.Errorf("all: %v\nquick: %v", all, quick)
	}
	for want, o := range map[string]Options{
		`"cron" is not a policy`:   {Seeds: 1, Parallel: 1, Policies: []Policy{"cron"}},
		`"both" is not a scenario`: {Seeds: 1, Parallel: 1, Scenarios: []Scenario{"both"}},
		"at least 1":               {},
	} {
		if err := o.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASeedChangesTheOrderButNotTheRate(t *testing.T) {
	l := load{crates: 16, build: time.Minute, rate: 800 * rig.MiB, flawed: true}
	if !reflect.DeepEqual(design(l, 1), design(l, 1)) || reflect.DeepEqual(design(l, 1), design(l, 2)) {
		t.Error("the seed does not decide the workload")
	}
	var sum rig.Build
	for _, task := range design(l, 2) {
		sum.Bytes += task.Build.Bytes
		sum.Duration += task.Build.Duration
	}
	if sum.Duration != 16*time.Minute || sum.Bytes != 16*60*100*rig.MiB {
		t.Errorf("in all: %+v", sum)
	}
}

// A job that crater would time out on a healthy host would count as broken.
func TestNoScenarioOutlastsCratersLimits(t *testing.T) {
	for _, s := range scenarios {
		for _, task := range append(design(s.full.load, 1), design(s.quick.load, 1)...) {
			if limit := rig.CraterTimeouts().Silence; task.Build.Duration >= limit || task.own != nil && task.own.Download >= limit {
				t.Errorf("%s: %s would time out", s.name, task.Name)
			}
		}
	}
}

func TestOutcomes(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	r := record{samples: []sample{{at: at(5), room: rig.GiB}, {at: at(15)}}}
	for _, c := range []struct {
		recorded rig.Recorded
		log      string
		from     int64
		want     outcome
	}{
		{rig.RecordedPass, "", 10, good},
		{"build-fail:no-space", "No space left on device", 0, lost},
		{"build-fail:unknown", "bus error", 10, lost},
		{"prepare-fail:unknown", "failed to unpack", 20, lost},
		{"build-fail:unknown", "bus error", 0, broken},
		{"build-fail:unknown", "you are in offline mode", 10, broken},
		{"prepare-fail:timeout", "no output for 300 seconds", 20, broken},
	} {
		j := job{Result: rig.Result{Recorded: c.recorded, Output: c.log}, deserves: rig.RecordedPass, from: at(c.from), to: at(c.from + 9)}
		if got := r.outcomeOf(j); got != c.want {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestAJobBetweenTwoSamplesOfAFullDiskIsLost(t *testing.T) {
	at := time.UnixMilli
	const log = "error: failed to write new configuration file config.lock"
	j := job{Result: rig.Result{Recorded: "prepare-fail:unknown", Output: log}, deserves: rig.RecordedPass, from: at(1020), to: at(1080)}
	for _, c := range []struct {
		fullAt int64
		want   outcome
	}{{900, broken}, {1000, lost}, {1100, lost}, {1200, broken}} {
		r := record{samples: []sample{{at: at(c.fullAt)}}}
		if got := r.outcomeOf(j); got != c.want {
			t.Errorf("full at %d ms: %s, want %s", c.fullAt, got, c.want)
		}
	}
}

func TestReports(t *testing.T) {
	r := record{
		jobs:    []job{{Result: rig.Result{Waited: time.Second}}, {deserves: rig.RecordedPass}},
		purges:  []purge{{needed: 0.79}, {needed: 0.81}},
		samples: []sample{{work: rig.Usage{Total: 95, Free: 10, Reserved: 5}, room: rig.GiB}},
		took:    30 * time.Second, purgeWait: 2 * time.Second,
	}
	row := r.row(trial{scenario: Steady, policy: Sidecar})
	rows := merge(merge(nil, row), row)
	var lines, table bytes.Buffer
	rigtest.Check(t, errors.Join(WriteJSON(&lines, rows), WriteTable(&table, rows)))
	const want = `{"scenario":"steady","policy":"sidecar","seeds":2,"jobs":4,"good":2,"lost":0,"broken":2,` +
		`"cut_off":0,"handed_back":0,"regressions":0,"false_fixes":0,"contained":0,"fenced":0,"purges":4,` +
		`"needless_fences":0,"slowest_result_seconds":0,"unrecorded":0,"avoidable_purges":2,` +
		`"peak_percent":90,"stalled_seconds":6,"stalls":{"purge":4,"hold":2,"pause":0,"suspension":0},"seconds":60,"jobs_per_minute":2,` +
		`"crates_per_hour":60,"stalled_percent":1.25,"account":{"said":{"jobs":0,"failed":0,"given_up":0,"fences":0,"purges":0},` +
		`"truth":{"jobs":4,"failed":2,"given_up":0,"fences":0,"purges":4},"would_save":0,"footprints":0,"worst_percent":0,"purge_seconds":0}}` + "\n"
	if lines.String() != want {
		t.Errorf("JSON:\n%s", &lines)
	}
	for _, want := range []string{"- met: loses no job", "NOT MET: breaks no job (2)", "NOT MET: crater never purges", "(2 of 4 purges)"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &table)
		}
	}
	if svg := string(Chart(rows)); strings.Count(svg, "<polyline") != 2 || !strings.Contains(svg, "0 of 4 jobs lost") || !strings.Contains(svg, "job broken") {
		t.Errorf("the chart:\n%s", svg)
	}
}

func TestOnlyIdleDataMakesAPurgeAvoidable(t *testing.T) {
	rigtest.Check(t, Options{}.Need())
	r := &run{}
	t.Cleanup(func() { rigtest.Check(t, r.close()) })
	start := start{workspaceShare: 0.85, targets: targets{count: 2, size: 15 * rig.GiB, files: 10}, cache: cache{entries: 2, size: rig.GiB}}
	rigtest.Check(t, r.build(t.Context(), trial{setup: setup{start: start}, policy: Rotate}, nil))

	for _, c := range []struct {
		live      [workers]string
		avoidable bool
	}{{[workers]string{"worker-0-tc1"}, true}, {[workers]string{"worker-0-tc2"}, false}} {
		r.live, r.record.purges = c.live, nil
		if r.recordPurge(rigtest.Usage(t, r.work)); r.record.purges[0].avoidable() != c.avoidable {
			t.Errorf("with %v live: %+v", c.live, r.record.purges)
		}
	}

	// The rival is a fair one only if its clean-ups work on this host.
	before := rigtest.Usage(t, r.work)
	rigtest.Check(t, errors.Join(r.pruneCargo(t.Context()), r.pruneDocker(t.Context())))
	if freed := before.Used() - rigtest.Usage(t, r.work).Used(); freed < 2*rig.GiB-rig.MiB {
		t.Errorf("cargo's gc freed %d bytes of the cold cache", freed)
	}
	if options := rigtest.Docker(t, r.engine, "inspect", "--format", "{{.HostConfig.LogConfig.Config}}", r.agent.Name); !strings.Contains(options, "max-size") {
		t.Errorf("the agent's log has options %s", options)
	}
	healthy, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if err := r.runStopScript(healthy); !errors.Is(err, context.DeadlineExceeded) || r.agent.Await() != nil {
		t.Errorf("on a healthy host the script ended: %v", err)
	}
	rigtest.Check(t, r.work.Leave(rig.GiB))
	if err := r.runStopScript(t.Context()); err != nil || r.agent.Await() == nil {
		t.Errorf("on a full disk the script left the agent running: %v", err)
	}
}

func TestARunCountsAFullDiskAndLeavesNothing(t *testing.T) {
	rigtest.Check(t, Options{}.Need())
	o := Options{Progress: io.Discard, Keep: t.TempDir()}
	scratch, err := rig.NewScratchIn("/tmp")
	rigtest.Check(t, err)
	defer scratch.Close()
	t.Setenv("TMPDIR", scratch.Dir)
	// Each job needs more than the disk has.
	s := setup{start: start{workspaceShare: 0.5}, load: load{crates: 1, build: time.Second, rate: 300 * rig.GiB, logRate: rig.MiB}}
	trial := trial{Steady, s, Crater, 2}

	row, err := o.run(t.Context(), trial)
	rigtest.Check(t, err)
	if row.Jobs != 2 || row.Lost != 2 || row.PeakPercent != 100 || !rig.Exists(o.Keep+"/"+trial.String()+"/jobs.tsv") {
		t.Errorf("%+v", row)
	}
	o.Sidecar, trial.policy = "/bin/false", Sidecar
	if _, err := o.run(t.Context(), trial); err == nil {
		t.Error("a daemon that does not start is no error")
	}
	if left, err := os.ReadDir(scratch.Dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestTheServerChasesOnlyWhatIsNotSpurious(t *testing.T) {
	for results, want := range map[[2]rig.Recorded]change{
		{rig.RecordedPass, "build-fail:unknown"}:      regressed,
		{rig.RecordedPass, "test-fail:unknown"}:       regressed,
		{"test-fail:unknown", "build-fail:unknown"}:   regressed,
		{"build-fail:unknown", rig.RecordedPass}:      fixed,
		{rig.RecordedPass, "build-fail:timeout"}:      noChange,
		{"build-fail:no-space", rig.RecordedPass}:     noChange,
		{"build-fail:no-space", "build-fail:unknown"}: noChange,
		{rig.RecordedPass, "prepare-fail:unknown"}:    noChange,
		{rig.RecordedError, rig.RecordedPass}:         noChange,
	} {
		if got := compare(results[0], results[1]); got != want {
			t.Errorf("%v: got %d, want %d", results, got, want)
		}
	}
}

func TestOutcomesOfRunawaysAndDeadDisks(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	failed := func(as rig.Recorded, runaway bool, began int64) job {
		return job{Result: rig.Result{Recorded: as}, deserves: rig.RecordedPass, runaway: runaway, began: at(began), to: at(began + 5)}
	}
	r := record{diedAt: at(100)}
	for _, c := range []struct {
		job
		want outcome
	}{
		{failed("build-fail:timeout", true, 0), good},
		{failed("build-fail:unknown", true, 0), broken},
		{failed("build-fail:timeout", false, 0), broken},
		{failed("build-fail:unknown", false, 98), cutOff},
		{failed("prepare-fail:unknown", false, 101), lost},
	} {
		if got := r.outcomeOf(c.job); got != c.want {
			t.Errorf("%+v: %s", c, got)
		}
	}
}
