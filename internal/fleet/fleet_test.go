package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

const gib = 1 << 30

var now = time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)

func shown(markdown bool, show func(*page.Page)) string {
	var text strings.Builder
	show(page.New(&text, markdown))
	return text.String()
}

func want(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func answer(hosts ...archive.Host) Answer {
	var sums []Host
	for _, h := range hosts {
		sum, _ := Sum(now, h, incident.Filter{})
		sums = append(sums, sum)
	}
	return Total(sums)
}

func TestModesAreSummedApartAndNoNameIsCutOff(t *testing.T) {
	crate := "org/" + strings.Repeat("long|`", 40) + "@rustbot"
	job := func(toolchain string, by incident.Remedy) incident.Job {
		return incident.Job{Job: crater.Job{Crate: "a-1.0.0", Toolchain: toolchain, Worker: "worker-0", Cause: crater.CauseDiskFull, Blame: crater.BlameHost}, WouldSave: by}
	}
	unnamed := incident.Job{Job: crater.Job{Blame: crater.BlameHost, Candidates: []string{"a-1.0.0"}}}
	a := answer(archive.Host{
		Name: "one",
		Periods: []tally.Period{
			{DryRun: true, Tally: tally.Tally{Seconds: 7200, Counts: tally.Counts{JobsRun: 1500}}},
			{Tally: tally.Tally{Seconds: 3600, Counts: tally.Counts{JobsRun: 900, WorkerSeconds: 1000, Waits: tally.Waits{Hold: 4, Pause: 1, Purge: 50}}}},
		},
		Incidents: []incident.Incident{{
			Host: "one", Resource: incident.DockerDisk, DryRun: true, Contained: []incident.Containment{{State: incident.WouldPause, Crate: crate, GivenUp: true}},
			Jobs: []incident.Job{job("beta", ""), job("beta", incident.ByContaining), job("", incident.ByPruning), unnamed},
		}},
	})
	want(t, shown(false, func(p *page.Page) { a.Print(p, true) }),
		"In dry-run, 1 host lost 4 jobs of 1,500, in 2.00 host-hours. A live daemon would have saved an estimated 3.", "2 by prune, 1 by contain", crate,
		"Live, 1 host lost 0 jobs of 900, in 1.00 host-hours. The daemon cost 5 s of worker time (0.50%).", "cost 50 s of worker time (5.00%)", " dry-run, then live ")
	want(t, shown(true, func(p *page.Page) { a.Print(p, true) }), "| `` org/long\\|`long", "@rustbot `` | given up |")
}

func TestAHostsRowSaysWhatWasPruned(t *testing.T) {
	a := answer(archive.Host{Incidents: []incident.Incident{{
		Resource: incident.WorkspaceDisk, Cause: crater.CauseDiskFull, Severity: incident.Critical, Totals: []incident.Total{{Kind: incident.Target, Bytes: 3 * gib}},
	}}})
	want(t, shown(false, func(p *page.Page) { a.Print(p, true) }), "workspace: target data, 3.0 GiB, which the daemon pruned")
}

func TestAReleaseWithNoTallyIsUnknownAndNotZero(t *testing.T) {
	old := archive.Host{Name: "old", Incidents: []incident.Incident{{DryRun: true, Jobs: []incident.Job{{Job: crater.Job{Blame: crater.BlameHost}}}}}}
	a := answer(old)
	want(t, shown(false, func(p *page.Page) { a.Print(p, true) }), "how many they ran is unknown", "would have saved is unknown")
	text, _ := json.Marshal(a)
	want(t, string(text), `"jobs":null`, `"tally":null`, `"would_save":null`)
	var f Footprints
	f.Add(now, old, incident.Filter{})
	want(t, shown(false, func(p *page.Page) { f.Print(p, 5) }), "the footprints of 1 host are unknown")
}

func TestOnlyEarlyFencesForOneReasonAreALoop(t *testing.T) {
	fenced := func(name string, age time.Duration, step incident.TrialStep) archive.Host {
		return archive.Host{Name: name, Incidents: []incident.Incident{{
			Host: name, Resource: incident.Host, Trial: incident.Trial{Step: step},
			Fence: incident.Fence{Stage: incident.Fenced, At: now, AgentStarted: now.Add(-age), Reason: "why " + name},
		}}}
	}
	lastWeek := fenced("e", time.Minute, incident.StepStart)
	lastWeek.Incidents[0].Fence.At = now.AddDate(0, 0, -7)
	lastWeek.Incidents[0].Fence.AgentStarted = now.AddDate(0, 0, -7)
	a := answer(lastWeek, fenced("a", time.Minute, incident.StepStart), fenced("a", time.Minute, incident.StepStart), fenced("b", time.Hour, incident.StepStart),
		fenced("c", time.Minute, incident.StepImage), fenced("d", 5*time.Minute, incident.StepStart))
	if len(a.Loops) != 1 || !slices.Equal(a.Loops[0].Hosts, []string{"a", "d"}) {
		t.Errorf("got %+v", a.Loops)
	}
	if text := shown(false, func(p *page.Page) { a.Print(p, false) }); !strings.HasPrefix(text, "2 VMs were fenced, or would have been, within 15 minutes") {
		t.Errorf("got:\n%s", text)
	}
}

func TestOnlyACrateThatFilledAHostIsSkipped(t *testing.T) {
	period := tally.Period{Tally: tally.Tally{Workers: 8, Disks: []tally.Peak{
		{Disk: incident.WorkspaceDisk, Holds: []incident.Resource{incident.WorkspaceDisk}, SizeBytes: 400 * gib, JobRoomBytes: 380 * gib},
	}}}
	sizes := map[string]uint64{"hog-1.0.0": 370, "org/hog/0123456789abcdef0123456789abcdef01234567": 350, "x\" = 1-1.0.0": 350, "crowded-1.0.0": 90, "large-1.0.0": 96}
	in := incident.Incident{Resource: incident.WorkspaceDisk}
	for crate, size := range sizes {
		period.Footprints.Name(10, tally.Footprint{Crate: crate, TargetBytes: size * gib})
		in.Contained = append(in.Contained, incident.Containment{Crate: crate, Bytes: size * gib, GivenUp: crate != "large-1.0.0"})
	}
	for range 1000 {
		period.Footprints.Count(tally.Footprint{TargetBytes: 4 * gib})
	}
	var f Footprints
	f.Add(now, archive.Host{Periods: []tally.Period{period}, Incidents: []incident.Incident{in}}, incident.Filter{})

	text := shown(true, func(p *page.Page) { f.Print(p, 10) })
	var pasted map[string]map[string]map[string]bool
	if err := toml.Unmarshal([]byte(strings.Split(text, "```")[1]), &pasted); err != nil || fmt.Sprint(pasted) != "map[crates:map[hog:map[skip:true]] github-repos:map[org/hog:map[skip:true]]]" {
		t.Errorf("got %v, %v", pasted, err)
	}
	// (20 + 96 + 7 * 4) / 0.98, and (300 - 20) / 4
	want(t, text, "| workspace disk | 20 GiB | 96 GiB | 4.0 GiB | 147 GiB | 400 GiB | over 64 |", "may fit alone: `crowded-1.0.0`")
}

func TestAJobInTwoIncidentsCountsOnce(t *testing.T) {
	job := func(crate string, possibly bool, at time.Time) incident.Job {
		return incident.Job{Job: crater.Job{Crate: crate, Toolchain: "beta", Worker: "worker-0-tc2", Blame: crater.BlameHost}, PossiblyHit: possibly, At: at}
	}
	guessed := incident.Incident{Jobs: []incident.Job{job("a", true, now), job("b", true, now)}}
	logged := incident.Incident{Jobs: []incident.Job{job("a", false, now.Add(time.Second)), job("b", false, now.Add(time.Hour))}}
	if w := answer(archive.Host{Incidents: []incident.Incident{guessed, logged}}).Live; w.Lost != 2 || w.PossiblyHit != 1 {
		t.Errorf("got %+v", w)
	}

	givenUp := incident.Incident{Jobs: []incident.Job{job("a", false, now)}, Contained: []incident.Containment{{Crate: "a", GivenUp: true}}}
	givenUp.Jobs[0].Contained = true
	if w := answer(archive.Host{Incidents: []incident.Incident{logged, givenUp}}).Live; w.Lost != 2 || !w.Contained[0].Crowded {
		t.Errorf("with a job that was given up, got %+v", w)
	}

	unnamed := job("", false, now)
	unnamed.Candidates = []string{"a", "c"}
	full := incident.Incident{Jobs: []incident.Job{job("a", true, now), unnamed}}
	if w := answer(archive.Host{Incidents: []incident.Incident{full, logged}}).Live; w.Lost != 2 || w.Unnamed != 1 {
		t.Errorf("with a failure that names no job, got %+v", w)
	}
}

func TestAFailureThatNamesNoJobCountsOnce(t *testing.T) {
	job := func(crate string, possibly bool, candidates ...string) incident.Job {
		return incident.Job{Job: crater.Job{Crate: crate, Toolchain: "beta", Blame: crater.BlameHost, Candidates: candidates}, PossiblyHit: possibly, At: now}
	}
	jobs := []incident.Job{job("a", true), job("b", true), job("c", false), job("", false, "a", "c"), job("", false, "c"), job("", false, "d")}
	if w := answer(archive.Host{Incidents: []incident.Incident{{Jobs: jobs}}}).Live; w.Lost != 3 || w.PossiblyHit != 1 || w.Unnamed != 1 {
		t.Errorf("got %+v", w)
	}
}

func TestAStepThatIsOffIsNotShownAsTaken(t *testing.T) {
	h := archive.Host{Incidents: []incident.Incident{{
		OpenedAt: now, Contained: []incident.Containment{{State: incident.WouldPause, At: now}}, Fence: incident.Fence{Stage: incident.WouldFence, At: now},
	}}}
	text := shown(false, func(p *page.Page) { answer(h).Print(p, false) })
	if strings.Contains(text, "that were") || strings.Count(text, "that would have been") != 2 {
		t.Errorf("got:\n%s", text)
	}
	if sum, ok := Sum(now, h, incident.Filter{Until: now}); ok {
		t.Errorf("before it: %+v", sum)
	}
}

func TestAHostFencedBeforeItsFirstJobCountsForTheExperimentOfThatTime(t *testing.T) {
	idle := func(name string, at time.Time) archive.Host {
		return archive.Host{Name: name, Periods: []tally.Period{{}}, Incidents: []incident.Incident{{Fence: incident.Fence{Stage: incident.Fenced, At: at}}}}
	}
	working := archive.Host{
		Name: "working", Periods: []tally.Period{{Experiment: "pr-1", From: now, To: now.Add(time.Hour)}}, Incidents: []incident.Incident{{Experiment: "pr-1"}},
	}
	var f Fleet
	for _, h := range []archive.Host{idle("during", now.Add(time.Minute)), working, idle("before", now.Add(-time.Minute))} {
		f.Add(now, h, incident.Filter{Experiment: "pr-1"})
	}
	if hosts := f.Hosts(); len(hosts) != 2 || hosts[1].Host != "during" {
		t.Errorf("got %+v", hosts)
	}
}
