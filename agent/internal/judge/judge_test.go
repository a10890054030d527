package judge

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/snapshot"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tracker/trackertest"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

const (
	tick     = 250 * time.Millisecond
	agentLog = "docker:crater-agent"
)

// fakeHost is a healthy host with Docker, two disks and one log, on a fake clock.
type fakeHost struct {
	*trackertest.Recorder
	judge *Judge
	// answer and engineDisk are the states of Docker and of its disk's probe.
	answer, engineDisk, write probes.State
	dockerPercent             uint64
	readings                  Readings
	asked                     []effect.Effect
}

func newFakeHost() *fakeHost {
	h := &fakeHost{Recorder: trackertest.New(false), answer: probes.StateOK, engineDisk: probes.StateOK, dockerPercent: 30}
	h.restart()
	return h
}

func (h *fakeHost) restart() {
	h.Restart()
	h.judge = New(h.Now, []Source{{Name: agentLog, InDocker: true}}, []incident.Resource{incident.DockerEngine}, []string{"stored"})
}

func (h *fakeHost) take(effects []effect.Effect) { h.asked = append(h.asked, h.Record(effects...)...) }

func (h *fakeHost) step() {
	h.Now = h.Now.Add(tick)
	disk := probes.Reading[probes.Disk]{At: h.Now, State: h.engineDisk}
	if disk.OK() {
		disk.Value = probes.Disk{TotalBytes: 100 << 30, FreeBytes: (100 - h.dockerPercent) << 30}
	}
	r := h.readings
	r.Disks = append(slices.Clip(r.Disks), snapshot.Disk{Resource: incident.DockerDisk, Path: "/docker", Holds: []incident.Resource{incident.DockerDisk}, Reading: disk, Engine: true})
	r.Engines = []snapshot.Engine{{
		Answer: incident.Reading{Resource: incident.DockerEngine, At: h.Now, State: h.answer, Path: "sock"},
		Write:  incident.Reading{Resource: incident.DockerEngine, At: h.Now, State: h.write},
		Data:   incident.DockerDisk, Needed: true,
	}}
	if h.judge.FindingsDue(h.Now) {
		r.DiskHistory = []DiskHistory{{
			Resource: incident.DockerDisk, Path: "/docker", Areas: []crater.Area{crater.AreaDocker}, High: 0.8, History: []probes.Reading[probes.Disk]{disk},
		}}
	}
	h.take(h.judge.Step(h.Now, r))
	h.Commit()
}

func (h *fakeHost) run(span time.Duration) {
	for range span / tick {
		h.step()
	}
}

func (h *fakeHost) until(done func() bool) time.Duration { return h.Until(h.step, done) }

func (h *fakeHost) update(u watcher.Update) {
	u.Source = agentLog
	h.take(h.judge.Update(h.Now, u))
}

func (h *fakeHost) fail(id string, cause crater.Cause) {
	h.update(watcher.Update{Findings: []crater.Finding{{ID: id, At: h.Now, Job: crater.Job{Cause: cause, Blame: crater.BlameHost}}}})
}

func (h *fakeHost) openCauses() (causes []string) {
	for _, in := range h.Open() {
		causes = append(causes, string(in.Resource)+" "+string(in.Cause))
	}
	slices.Sort(causes)
	return causes
}

func count[E effect.Effect](h *fakeHost) int {
	return len(slices.DeleteFunc(slices.Clone(h.asked), func(e effect.Effect) bool {
		_, ok := e.(E)
		return !ok
	}))
}

func TestEachFaultOpensAnIncidentAfterItsGraceAndOutlivesARestart(t *testing.T) {
	engine := func(state probes.State) func(*fakeHost) { return func(h *fakeHost) { h.answer = state } }
	noWorkspace := func(h *fakeHost) { h.readings.WorkspaceProblem = "/ws does not exist" }
	for name, c := range map[string]struct {
		fromStart     bool
		fault         func(*fakeHost)
		grace         time.Duration
		summary, past string
	}{
		"an outage":                    {false, engine(probes.StateDown), time.Second, "docker (sock) is down", "docker (sock) was down"},
		"a hung engine":                {false, engine(probes.StateHung), 0, "docker (sock) is hung", "docker (sock) was hung"},
		"an engine that never starts":  {true, engine(probes.StateMissing), 2 * time.Minute, "docker (sock) is missing", "docker (sock) was missing"},
		"a lost workspace":             {false, noWorkspace, 30 * time.Second, "the workspace is not protected", "the workspace was not protected"},
		"a workspace that never comes": {true, noWorkspace, 10 * time.Minute, "the workspace is not protected", "the workspace was not protected"},
		"an unread disk": {false, func(h *fakeHost) { h.engineDisk = probes.StateDenied }, 30 * time.Second,
			"the docker disk (/docker) is not watched", "the docker disk (/docker) was not watched"},
		"an unread log": {false, func(h *fakeHost) { h.update(watcher.Update{Problem: "no such container"}) }, 5 * time.Minute,
			agentLog + " cannot be read", agentLog + " cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHost()
			if !c.fromStart {
				h.run(time.Hour)
			}
			c.fault(h)
			if got := h.until(func() bool { return len(h.Stored) > 0 }); got < c.grace || got > c.grace+tick {
				t.Errorf("it opened after %s, want %s", got, c.grace)
			}
			h.restart()
			c.fault(h)
			h.run(time.Hour)
			if in := h.Last(); len(h.Events) != 1 || in.Summary != c.summary || in.Severity != incident.Warning {
				t.Errorf("after %d messages: %+v", len(h.Events), in)
			}
			h.answer, h.engineDisk, h.readings = probes.StateOK, probes.StateOK, Readings{}
			h.update(watcher.Update{})
			h.run(10 * time.Second)
			if in := h.Last(); in.State != incident.Resolved || in.Summary != c.past {
				t.Errorf("once cured: %+v", in)
			}
		})
	}
}

func TestShortFaultsDoNotAddUp(t *testing.T) {
	h := newFakeHost()
	for range 100 {
		h.answer, h.readings.WorkspaceProblem = probes.StateOK, ""
		h.step()
		h.answer, h.readings.WorkspaceProblem = probes.StateDown, "gone"
		h.run(time.Second)
	}
	if len(h.Stored) > 0 {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestABlindSpellNeitherHidesAnOutageNorKeepsItOpen(t *testing.T) {
	h := newFakeHost()
	h.engineDisk = probes.StateHung
	h.run(time.Minute)
	h.answer = probes.StateDown
	h.run(time.Minute)
	if got := h.openCauses(); !slices.Equal(got, []string{"docker blind", "docker docker"}) || h.Last().Summary != "docker (sock) is down" {
		t.Errorf("during the outage: %+v", h.Stored)
	}
	h.answer = probes.StateOK
	h.run(time.Minute)
	if got := h.openCauses(); !slices.Equal(got, []string{"docker blind"}) || len(h.Stored) != 2 {
		t.Errorf("after the outage: %v", got)
	}
}

func TestTrialWritesAreFiveSecondsApartUnlessTheDiskWasRescued(t *testing.T) {
	h := newFakeHost()
	h.run(time.Minute)
	h.write = probes.StateFull
	h.run(time.Minute)
	if n := count[effect.TryWrite](h); n != 1 {
		t.Fatalf("%d writes ran at once", n)
	}
	h.take(h.judge.WriteDone(h.Now, incident.DockerEngine))
	if got := h.until(func() bool { return count[effect.TryWrite](h) == 2 }); got != 5*time.Second {
		t.Errorf("the second came after %s", got)
	}
	h.take(h.judge.RetryWrites(h.Now)) // the write under way is from before the rescue
	for _, want := range []int{3, 3} {
		h.take(h.judge.WriteDone(h.Now, incident.DockerEngine))
		if n := count[effect.TryWrite](h); n != want {
			t.Errorf("%d writes, want %d", n, want)
		}
	}
}

func TestTheLineOfAJobThatWasGivenUpIsNoSecondFailure(t *testing.T) {
	h := newFakeHost()
	h.judge.ExpectFailure(h.Now, effect.ExpectFailure{Crate: "hog-1.0.0", Sandbox: "0123456789abcdef"})
	for _, sandbox := range []string{"0123456789abcdef", "forged"} {
		job := crater.Job{Crate: sandbox + "-1.0.0", Cause: crater.CauseDiskFull, Evidence: []crater.Evidence{{Text: crater.GivenUpLine(sandbox)}}}
		h.take(h.judge.Update(h.Now, watcher.Update{Source: agentLog, Findings: []crater.Finding{{Job: job, ID: sandbox, At: h.Now}}}))
	}
	if h.run(5 * time.Second); len(h.Jobs) != 1 || h.Jobs[0].ID != "forged" {
		t.Errorf("got %+v", h.Jobs)
	}
}

func TestAnEngineThatFailsOnADeadDiskOpensNoIncidentOfItsOwn(t *testing.T) {
	for _, c := range [][2]probes.State{{probes.StateDown, ""}, {probes.StateOK, probes.StateBroken}} {
		h := newFakeHost()
		h.step()
		h.answer, h.write = c[0], c[1]
		h.readings.WorkspaceProblem = "/ws gives I/O errors"
		h.readings.Disks = []snapshot.Disk{{
			Holds: []incident.Resource{incident.WorkspaceDisk, incident.DockerDisk}, Write: probes.Reading[struct{}]{State: probes.StateBroken},
		}}
		if h.run(time.Minute); len(h.Stored) > 0 {
			t.Errorf("%v: got %+v", c, h.Stored)
		}
	}
}

func TestAFindingWaitsASecondAndItsPositionWithIt(t *testing.T) {
	h := newFakeHost()
	h.fail("a", crater.CauseDiskFull)
	h.fail("a", crater.CauseDiskFull)
	h.fail("stored", crater.CauseDiskFull)
	h.update(watcher.Update{Position: "after"})
	h.run(time.Second - tick)
	if len(h.Jobs) > 0 || count[effect.StorePosition](h) > 0 {
		t.Fatalf("too early: %+v", h.asked)
	}
	h.dockerPercent = 100
	h.step()
	if len(h.Jobs) != 1 || h.Jobs[0].Verdict != incident.Confirmed || h.Jobs[0].Area != crater.AreaDocker ||
		count[effect.PruneAfterFailure](h) != 1 || count[effect.StorePosition](h) != 1 {
		t.Errorf("got %+v and %+v", h.Jobs, h.asked)
	}
}

func TestAFloodOfFindingsIsJudgedAtOnce(t *testing.T) {
	h := newFakeHost()
	n := 0
	for ; !h.judge.Overflowing(); n++ {
		h.fail(strconv.Itoa(n), crater.CauseDiskFull)
	}
	h.judge.Hurry()
	h.step()
	if len(h.Jobs) != n || n > maxPending || h.judge.Overflowing() {
		t.Errorf("%d of %d were judged", len(h.Jobs), n)
	}
}

func TestALogsTimeIsBelievedForADay(t *testing.T) {
	for age, believed := range map[time.Duration]bool{24 * time.Hour: true, 25 * time.Hour: false, -time.Minute: false} {
		h := newFakeHost()
		at := h.Now.Add(-age)
		h.update(watcher.Update{Findings: []crater.Finding{{At: at, Job: crater.Job{Cause: crater.CauseDiskFull}}}})
		h.run(time.Second)
		if h.Jobs[0].At.Equal(at) != believed {
			t.Errorf("a line of age %s is dated %s", age, h.Jobs[0].At)
		}
	}
}

func TestOnlyAListedCauseIsJudgedAsAFullDisk(t *testing.T) {
	for _, cause := range append(crater.Causes(), "some-later-cause") {
		h := newFakeHost()
		h.dockerPercent = 100
		h.fail("a", cause)
		h.run(time.Second)
		want := cause == crater.CauseDiskFull || cause == crater.CauseDocker
		if job := h.Jobs[0]; (job.Cause == crater.CauseDiskFull) != want || (job.Verdict == incident.Confirmed) != want || (count[effect.PruneAfterFailure](h) > 0) != want {
			t.Errorf("%s: got %+v", cause, job)
		}
	}
}

func TestAnEnginesFailureExplainsAJobForAMinute(t *testing.T) {
	for age, want := range map[time.Duration]incident.Verdict{58 * time.Second: incident.Confirmed, 60 * time.Second: incident.Unconfirmed} {
		h := newFakeHost()
		h.readings.EngineHistory = []incident.Reading{{Resource: incident.DockerEngine, At: h.Now.Add(-age), State: probes.StateDown}}
		h.fail("a", crater.CauseDocker)
		h.run(time.Second)
		if got := h.Jobs[0].Verdict; got != want {
			t.Errorf("down %s before the job: %s", age, got)
		}
	}
}

func TestAJobThatIsNamedLaterIsRecordedOnce(t *testing.T) {
	for replaces, want := range map[string]int{"a": 1, "forgotten": 2} {
		h := newFakeHost()
		h.fail("a", crater.CauseDiskFull)
		h.update(watcher.Update{Findings: []crater.Finding{{ID: "b", Replaces: replaces, At: h.Now, Job: crater.Job{Cause: crater.CauseDiskFull, Crate: "x-1.0.0"}}}})
		h.run(time.Second)
		if jobs := h.Open()[0].Jobs; len(jobs) != want || jobs[want-1].Crate != "x-1.0.0" {
			t.Errorf("replacing %q: %+v", replaces, jobs)
		}
	}
}

func TestAKillIsReportedOnceAfterASecond(t *testing.T) {
	h := newFakeHost()
	h.readings.Kills = []probes.Kill{
		{At: h.Now.Add(-time.Minute), Scope: probes.ScopeSandbox, Worker: "worker-0-tc1"}, // before the daemon
		{At: h.Now, Scope: probes.ScopeHost, Victim: "a (matched b"},
		{At: h.Now.Add(tick), Scope: probes.ScopeCgroup}, // some other service's
	}
	if got := h.until(func() bool { return len(h.Stored) > 0 }); got != time.Second {
		t.Errorf("it opened after %s", got)
	}
	h.run(time.Minute)
	if in := h.Last(); len(h.Stored) != 1 || in.State != incident.Resolved || in.Severity != incident.Critical || !strings.HasSuffix(in.Reason, "killed a (matched b") {
		t.Errorf("got %+v", h.Stored)
	}
}

func TestAFullDockerDiskIsOneGapForEachSpell(t *testing.T) {
	h := newFakeHost()
	for i, pause := range []time.Duration{9 * time.Second, 10 * time.Second, 0} {
		h.dockerPercent = 100
		h.run(5 * time.Second)
		if i == 0 && h.Last().Summary != "lines of "+agentLog+" from 2001-09-09 01:46:40 to 2001-09-09 01:46:45 UTC may be lost" {
			t.Errorf("got %q", h.Last().Summary)
		}
		h.dockerPercent = 50
		h.run(pause)
	}
	if gaps := h.judge.Sources()[0].Gaps; gaps != 2 {
		t.Errorf("%d gaps", gaps)
	}
}

func TestAnEngineThatHangsForLackOfMemorySaysSo(t *testing.T) {
	for available, want := range map[uint64]string{1: "docker (sock) is hung, as the host is short of memory", 50: "docker (sock) is hung"} {
		h := newFakeHost()
		h.run(time.Minute)
		h.answer = probes.StateHung
		h.readings.Memory = []probes.Reading[probes.Memory]{{At: h.Now, State: probes.StateOK, Value: probes.Memory{TotalBytes: 100 << 30, AvailableBytes: available << 30}}}
		if h.run(time.Minute); h.Last().Summary != want {
			t.Errorf("got %+v", h.Last())
		}
	}
}
