package tracker_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/condition"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/trackertest"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const disk = incident.WorkspaceDisk

// recorder steps a tracker once a second.
type recorder struct{ *trackertest.Recorder }

func newRecorder() recorder { return recorder{trackertest.New(false)} }

func (r recorder) run(seconds int, each func()) {
	for range seconds {
		r.Now = r.Now.Add(time.Second)
		if each != nil {
			each()
		}
		r.Commit()
	}
}

func (r recorder) reading(percent uint64) incident.Reading {
	value := probes.Disk{TotalBytes: 100 << 30, FreeBytes: (100 - percent) << 30}
	return incident.DiskReading(disk, "/a is b", probes.Reading[probes.Disk]{At: r.Now, State: probes.StateOK, Value: value})
}

func (r recorder) report(c *condition.Condition, percent uint64, job *incident.Job) {
	r.Report(effect.Report{At: r.Now, Condition: c, Resource: disk, Job: job, Facts: condition.Facts{Readings: []incident.Reading{r.reading(percent)}}})
}

func (r recorder) full()    { r.report(condition.DiskFull, 100, nil) }
func (r recorder) routine() { r.report(condition.DiskPressure, 80, nil) }

func (r recorder) wantEvents(t *testing.T, want ...incident.EventType) {
	t.Helper()
	var got []incident.EventType
	for _, e := range r.Events {
		got = append(got, e.Type)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// quietSpell reports a full disk once, and returns how long its incident lasts.
func (r recorder) quietSpell() time.Duration {
	r.run(1, r.full)
	return r.Until(func() { r.run(1, nil) }, func() bool { return len(r.Open()) == 0 })
}

func TestAThousandJobsMakeOneIncidentAndAHandfulOfMessages(t *testing.T) {
	r := newRecorder()
	r.run(1000, func() { r.report(condition.DiskFull, 100, &incident.Job{}) })
	r.run(60, nil)
	first, last := r.Events[0], r.Events[len(r.Events)-1]
	if len(r.Events) > 6 || first.Type != incident.EventOpened || last.Type != incident.EventResolved || len(r.Stored) != 1 {
		t.Errorf("%d messages about %d incidents", len(r.Events), len(r.Stored))
	}
	if in := last.Data; in.JobCount != 1000 || len(in.Jobs) != 100 || len(r.Jobs) != 1000 || in.Summary != "workspace disk (/a is b, 100 GiB) was 100% full" {
		t.Errorf("%d jobs stored; the last message has %d of %d and says %q", len(r.Jobs), len(in.Jobs), in.JobCount, in.Summary)
	}
}

func TestAFlappingDiskDoesNotFlood(t *testing.T) {
	for _, period := range []int{5, 15, 60, 300} {
		r := newRecorder()
		for range 6 * 3600 / period {
			r.run(1, r.full)
			r.run(period-1, nil)
		}
		if len(r.Events) > 12 {
			t.Errorf("full every %d s for six hours: %d messages", period, len(r.Events))
		}
	}
}

func TestTheQuietSpellDoublesWithEachRelapseForHalfAnHour(t *testing.T) {
	r := newRecorder()
	for _, want := range []int{10, 20, 40, 80, 160, 320, 640, 900, 900} {
		if got := r.quietSpell(); got != time.Duration(want)*time.Second {
			t.Fatalf("it resolved after %s, want %d s", got, want)
		}
		r.run(30*60-2, nil)
		r.Restart()
	}
	r.run(1, nil)
	if got := r.quietSpell(); got != 10*time.Second {
		t.Errorf("after half an hour it resolved after %s", got)
	}
}

func TestRoutineIncidentsDoNotDelayTheEndOfASeriousOne(t *testing.T) {
	r := newRecorder()
	for range 5 {
		r.run(1, r.routine)
		r.run(200, nil)
	}
	if got := r.quietSpell(); got != 10*time.Second {
		t.Errorf("it resolved after %s", got)
	}
}

func TestTheFirstMessageWaitsForWorkUnderWay(t *testing.T) {
	for want, progress := range map[time.Duration]effect.RecordProgress{
		1500 * time.Millisecond: {Disk: disk}, 4 * time.Second: {Disk: disk, Pruning: true},
	} {
		r := newRecorder()
		r.full()
		got := r.Until(func() {
			r.Now = r.Now.Add(100 * time.Millisecond)
			progress.At = r.Now
			r.RecordProgress(progress)
			r.Commit()
		}, func() bool { return len(r.Events) > 0 })
		if got != want {
			t.Errorf("with %+v it came after %s, want %s", progress, got, want)
		}
	}
}

func TestUpdatesAreTwoSecondsApart(t *testing.T) {
	r := newRecorder()
	r.run(3, r.routine)
	r.run(5, r.full)
	r.wantEvents(t, incident.EventOpened, incident.EventUpdated)
	if gap := r.Events[1].Timestamp.Sub(r.Events[0].Timestamp); gap != 2*time.Second || r.Last().Cause != crater.CauseDiskFull {
		t.Errorf("after %s came %+v", gap, r.Last())
	}
}

func TestARestartNeitherRepeatsNorLosesAMessage(t *testing.T) {
	for _, seconds := range []int{1, 5} { // before the first message, and after it
		r := newRecorder()
		r.run(seconds, r.full)
		r.Restart()
		r.run(60, nil)
		r.wantEvents(t, incident.EventOpened, incident.EventResolved)
		if summary := r.Last().Summary; summary != "workspace disk (/a is b, 100 GiB) was 100% full" {
			t.Errorf("it ended as %q", summary)
		}
	}
}

func TestAChangeOfDryRunStartsANewIncident(t *testing.T) {
	r := newRecorder()
	r.run(5, r.full)
	r.DryRun = true
	r.Restart()
	r.run(5, r.full)
	r.wantEvents(t, incident.EventOpened, incident.EventResolved, incident.EventOpened)
}

func TestBeingStuckIsToldOnce(t *testing.T) {
	r := newRecorder()
	r.run(5, r.full)
	for i := range 20 {
		r.run(5, func() {
			r.full()
			r.RecordProgress(effect.RecordProgress{At: r.Now, Disk: disk, Stuck: i%2 == 0})
		})
	}
	r.wantEvents(t, incident.EventOpened, incident.EventUpdated)
}

func TestALateJobJoinsAResolvedIncidentForThreeMinutes(t *testing.T) {
	for late, incidents := range map[int]int{178: 1, 179: 2} {
		r := newRecorder()
		r.run(1, r.routine)
		r.run(10+late, nil)
		r.run(1, func() { r.report(condition.DiskFailedJob, 100, &incident.Job{}) })
		if len(r.Stored) != incidents || r.Last().JobCount != 1 {
			t.Errorf("%d s late: got %+v", late+1, r.Stored)
		}
		last := r.Events[len(r.Events)-1]
		if incidents == 1 && (last.Data.Severity != incident.Warning || last.Before != incident.Info || !strings.HasSuffix(last.Data.Summary, "was full")) {
			t.Errorf("the last message is %+v", last)
		}
	}
}

func TestReadingsKeepTheWorstAndTheLatest(t *testing.T) {
	r := newRecorder()
	r.routine()
	for _, percent := range []uint64{85, 99, 90, 60} {
		r.run(1, func() {
			r.Observe(effect.Observe{Resource: disk, Cause: incident.DiskPressure, Reading: r.reading(percent)})
		})
	}
	if in := r.Open()[0]; len(in.Readings) != 2 || in.Readings[0].UsedPercent != 99 || in.Readings[1].UsedPercent != 60 || !strings.HasSuffix(in.Summary, "was 99% full") {
		t.Errorf("got %+v", in)
	}
}

func TestWhatAPassKeptIsStoredThoughItRemovedNothing(t *testing.T) {
	r := newRecorder()
	r.run(5, r.routine)
	kept := []incident.Kept{{Kind: incident.Target, Count: 1, Why: "its worker is in an attempt"}}
	r.run(1, func() { r.RecordPass(disk, kept) })
	if !slices.Equal(r.Last().Kept, kept) {
		t.Errorf("the ledger has %+v", r.Last().Kept)
	}
}

func TestALastingConditionIsNotStoredAtEveryStep(t *testing.T) {
	r := newRecorder()
	r.run(5, r.full)
	r.Now = r.Now.Add(time.Second)
	r.full()
	r.RecordPass(disk, nil)
	r.RecordProgress(effect.RecordProgress{At: r.Now, Disk: disk})
	if changes := r.Commit(); len(changes.Incidents) > 0 {
		t.Errorf("got %+v", changes)
	}
}

func TestAJobThatFailsAfterAPauseIsOneRecordWithItsLogsCause(t *testing.T) {
	job := crater.Job{Crate: "a-1.0.0", Toolchain: "try#abc", Worker: "worker-0-tc2", Blame: crater.BlameHost}
	resumed, logged := incident.Job{Job: job, ID: "exit", Verdict: incident.Confirmed, Contained: true}, incident.Job{Job: job, ID: "log", Verdict: incident.Unconfirmed}
	resumed.Cause, logged.Cause, logged.Attempts = crater.CauseUnknown, crater.CauseDiskFull, 1
	for _, order := range [][]incident.Job{{resumed, logged}, {logged, resumed}} {
		r := newRecorder()
		for _, job := range order {
			r.run(1, func() { r.report(condition.DiskFailedJob, 100, &job) })
		}
		in := r.Incident(r.Last().ID)
		if got := in.Jobs[0]; in.JobCount != 1 || !got.Contained || got.Cause != crater.CauseDiskFull || got.Verdict != incident.Confirmed || got.Attempts != 1 {
			t.Errorf("with %s first, %d jobs: %+v", order[0].ID, in.JobCount, in.Jobs)
		}
	}

	r, guessed := newRecorder(), logged
	guessed.ID, guessed.Attempts, guessed.PossiblyHit = "guess", 0, true
	r.run(1, func() { r.report(condition.DiskFailedJob, 100, &resumed) })
	r.run(1, func() { r.report(condition.DiskFailedJob, 100, &guessed) })
	if in := r.Incident(r.Last().ID); in.JobCount != 1 {
		t.Errorf("with no line in the log, the jobs are %+v", in.Jobs)
	}

	r, givenUp := newRecorder(), resumed
	givenUp.Cause, givenUp.GivenUp = crater.CauseDiskFull, true
	r.run(1, func() { r.report(condition.DiskFailedJob, 100, &logged) })
	r.run(1, func() { r.report(condition.DiskFailedJob, 100, &givenUp) })
	if !slices.ContainsFunc(r.Jobs, func(j incident.Job) bool { return j.GivenUp }) {
		t.Errorf("the job that was given up is not counted: %+v", r.Jobs)
	}
}

func TestAFailureThatRepeatsIsRecordedOnceAndFreesNothing(t *testing.T) {
	r := newRecorder()
	failure := incident.Action{Kind: incident.Target, What: "a", Bytes: 20 << 20, Error: "operation not permitted"}
	r.run(5, func() {
		r.routine()
		r.RecordAction(effect.RecordAction{Resource: disk, Cause: incident.DiskPressure, Action: failure, Freed: true})
	})
	if in := r.Last(); len(r.Actions) != 1 || in.ActionCount != 1 || in.FreedBytes > 0 || len(in.Totals) > 0 {
		t.Errorf("got %+v", in)
	}
}

func TestAnEnginesBlindPeriodsDoNotDelayTheEndOfItsOutage(t *testing.T) {
	r := newRecorder()
	timeOpen := func(c *condition.Condition) time.Duration {
		facts := condition.Facts{Lasted: time.Hour, Readings: []incident.Reading{{State: probes.StateDown}}}
		r.run(1, func() {
			r.Report(effect.Report{At: r.Now, Condition: c, Resource: incident.DockerEngine, Facts: facts})
		})
		return r.Until(func() { r.run(1, nil) }, func() bool { return len(r.Open()) == 0 })
	}
	for range 7 {
		timeOpen(condition.EngineDiskUnread)
	}
	if got := timeOpen(condition.EngineDown); got != 10*time.Second {
		t.Errorf("it resolved after %s", got)
	}
}

func TestAChatHearsOfAWorseningDiskOnceAMinuteAndOfAStop(t *testing.T) {
	r := newRecorder()
	r.run(2, r.full)
	r.run(50, func() {
		for range 10 {
			r.report(condition.DiskFailedJob, 100, &incident.Job{Verdict: incident.Confirmed})
		}
		r.RecordProgress(effect.RecordProgress{At: r.Now, Disk: disk, Holding: true})
	})
	programs := len(r.Events)
	if len(r.Chat) != 1 || programs < 2 {
		t.Fatalf("%d messages for people and %d for programs", len(r.Chat), programs)
	}
	if r.run(600, r.full); len(r.Chat) != 2 || r.Chat[1].Data.JobCount != 500 || len(r.Events) != programs {
		t.Errorf("later, %d for people and %d for programs", len(r.Chat), len(r.Events))
	}
	last := r.Stop(r.Now, "s3://b")
	if len(last.Events) != 1 || last.Events[0].For != incident.Everyone || !last.Events[0].Data.DaemonStopped || last.Incidents[0].DaemonStopped {
		t.Fatalf("at the stop: %+v", last)
	}
	if word := last.Events[0].Data; word.Holding || !strings.Contains(word.Next, "`crater-sidecar retry-list --from s3://b`") {
		t.Errorf("the last word: %+v", word)
	}
	if next := r.Stop(r.Now, "").Events[0].Data.Next; !strings.Contains(next, "the run's report") {
		t.Errorf("with no archive: %s", next)
	}
}

func TestAChatHearsAtOnceThatAPersonIsNeeded(t *testing.T) {
	r := newRecorder()
	r.run(50, r.full)
	r.run(50, func() {
		r.report(condition.DiskStuckFull, 100, nil)
		r.RecordProgress(effect.RecordProgress{At: r.Now, Disk: disk, Stuck: true})
	})
	if len(r.Chat) != 2 || !r.Chat[1].Data.Stuck {
		t.Errorf("got %+v", r.Chat)
	}
}

func TestEveryMessageHasAdvice(t *testing.T) {
	for dryRun, want := range map[bool]string{false: "the daemon is freeing space", true: "prune --dry-run=false"} {
		r := recorder{trackertest.New(dryRun)}
		if r.run(5, r.full); !strings.Contains(r.Events[0].Data.Next, want) {
			t.Errorf("dry run %t: got %q", dryRun, r.Events[0].Data.Next)
		}
	}
}

func TestAdviceOwnsUpToFailedJobs(t *testing.T) {
	for dryRun, want := range map[bool]string{false: "retry-list", true: "more jobs may fail"} {
		r := recorder{trackertest.New(dryRun)}
		r.report(condition.DiskFull, 100, &incident.Job{})
		if r.run(5, r.full); !strings.Contains(r.Events[0].Data.Next, want) {
			t.Errorf("dry run %t: got %q", dryRun, r.Events[0].Data.Next)
		}
		r.SetDryRun(r.Now, !dryRun)
		r.run(1, nil)
		if next := r.Events[len(r.Events)-1].Data.Next; !strings.Contains(next, "retry-list") || !strings.Contains(next, "still full") {
			t.Errorf("after dry run %t: got %q", dryRun, next)
		}
	}
}
