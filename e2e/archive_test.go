package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// failJobs logs jobs that Docker has failed, and returns their crates.
func (h host) failJobs(t *testing.T, prefix string, n int) (crates []string) {
	t.Helper()
	for i := range n {
		crates = append(crates, fmt.Sprint(prefix, i))
		h.failJob(t, crates[i]+"-1.0.0", "Error response from daemon: pull https://bot:t0ken@example.org/x failed")
	}
	return crates
}

func hasQueued(least int) func(status.Status) bool {
	return func(s status.Status) bool { return s.Archive.Queued >= least && s.Archive.LastError != "" }
}

func hasSentAll(s status.Status) bool { return s.Archive.Sent > 0 && s.Archive.Queued == 0 }

func wantCrates(t *testing.T, list string, want []string) {
	t.Helper()
	if got := strings.Fields(list); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the list has %d crates, and should have these %d once each: %.200s", len(got), len(want), want)
	}
}

func TestRecordsOutliveThreeHostsAndAnOutage(t *testing.T) {
	fenced := newAgentHost(t, "--init", "--rm")
	bucket := rigtest.Bucket(t)
	bucket.SetDown(true)
	var crates []string
	daemons := map[string]*rig.Sidecar{}
	for _, name := range []string{"stopped", "killed", "fenced"} {
		h := host{log: createLog(t)}
		o := rig.SidecarOptions{Workspace: rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs})).Dir}
		if name == "fenced" {
			o = fenced.options("")
		}
		o.Logs, o.Config = []string{h.log.Name()}, fmt.Sprintf("host = %q\nworkspace.high = \"99%%\"\n", name)+bucket.Config("fleet", rig.MayWrite)
		daemons[name] = rigtest.Daemon(t, o)
		crates = append(crates, h.failJobs(t, name, 500)...)
		awaitStatus(t, daemons[name], "the jobs to wait", hasQueued(500))
	}
	daemons["killed"].Kill() // its records must come back from the ledger
	rigtest.Check(t, daemons["killed"].Start(t.Context()))
	awaitStatus(t, daemons["fenced"], "the agent", func(s status.Status) bool { return s.Fence.AgentFound })

	// The outage ends only once one host is stopping, and another is being fenced.
	stopped := make(chan error)
	go func() { stopped <- daemons["stopped"].Stop() }()
	rigtest.Check(t, fenced.disk.Abort())
	awaitAlert(t, fenced.hook, "the fence", isFence)
	bucket.SetDown(false)
	fenced.awaitState(t, fenced.agent.Name, "gone")
	rigtest.Check(t, <-stopped)
	for _, name := range []string{"killed", "fenced"} {
		awaitStatus(t, daemons[name], "the outbox to empty", hasSentAll)
		daemons[name].Kill()
	}
	for _, daemon := range daemons {
		rigtest.Check(t, os.RemoveAll(daemon.StateDir))
	}

	const from = "s3://" + rig.BucketName + "/fleet"
	reader := rigtest.Sidecar(t, rig.SidecarOptions{Env: []string{
		"AWS_ENDPOINT_URL=" + bucket.Endpoint, "AWS_ACCESS_KEY_ID=" + string(rig.MayRead), "AWS_SECRET_ACCESS_KEY=" + rig.BucketSecret,
	}})
	wantCrates(t, run(t, reader, "retry-list", "--from", from, "--experiment", "pr-1", "--since", "1h"), crates)
	wantCrates(t, run(t, reader, "retry-list", "--from", from, "--host", "killed"), crates[500:1000])
	wantCrates(t, run(t, reader, "retry-list", "--from", from, "--experiment", "pr-2"), nil)
	fleet := run(t, reader, "fleet", "--from", from, "--experiment", "pr-1")
	wantText(t, fleet, "3 hosts lost 1,500 jobs", " stopped  -", " fenced   -", " running  -")
	if all := run(t, reader, "incidents", "--from", from, "--json"); strings.Contains(all, "t0ken") || strings.Contains(all, rig.BucketSecret) || !strings.Contains(all, "(hidden)@example.org") {
		t.Errorf("a secret is in the archive: %.500s", all)
	}

	rigtest.Check(t, bucket.Put(t.Context(), "fleet/date=2026-01-01/host=killed/bad.jsonl.gz", "\x1f\x8b"))
	out, err := reader.Command(t.Context(), "retry-list", "--from", from).Output()
	if wantCrates(t, string(out), crates); !strings.Contains(stderrOf(err), "host=killed/bad.jsonl.gz: it is damaged") {
		t.Errorf("with a damaged file: %v, %s", err, stderrOf(err))
	}
	if _, err := daemons["killed"].Run(t.Context(), "fleet"); err == nil || !strings.Contains(err.Error(), "not allowed to list") {
		t.Errorf("a host's key has read the archive: %v", err)
	}
}

func TestAFenceIsInTheArchiveBeforeTheAgentStops(t *testing.T) {
	h, dir := newAgentHost(t, "--init", "--rm"), t.TempDir()
	daemon := h.startDaemon(t, h.options(fmt.Sprintf("archive.url = %q", "file://"+dir)))
	rigtest.Eventually(t, "the first file, after which the next would wait", func() bool {
		files, _ := filepath.Glob(dir + "/*/*/*.gz")
		return len(files) > 0
	})
	rigtest.Check(t, h.disk.Abort())
	h.awaitState(t, h.agent.Name, "gone")
	daemon.Kill()
	wantText(t, run(t, daemon, "fleet", "--json"), `"ending":"fenced"`)
}

func stderrOf(err error) string {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return string(exit.Stderr)
	}
	return ""
}

func TestAStopSendsTheLastJobsAndALastWord(t *testing.T) {
	h, dir := newHost(t), t.TempDir()
	o := h.options("host = \"crater-7\"")
	o.Args = []string{"--archive", "file://" + dir}
	daemon := rigtest.Daemon(t, o)
	crates := h.failJobs(t, "early", 20)
	awaitAlert(t, h.hook, "the incident", func(incident.Incident) bool { return true })
	crates = append(crates, h.failJobs(t, "late", 130)...)
	rigtest.Check(t, daemon.Stop())

	events := h.hook.Events()
	last := events[len(events)-1]
	if in := decode[incident.Incident](t, last.Data); last.Type != "incident.updated" || !in.DaemonStopped || in.JobCount != 150 || in.Experiment != "pr-1" {
		t.Errorf("the last word is %s: %.600s", last.Type, last.Data)
	}
	wantCrates(t, run(t, daemon, "retry-list", "--from", dir), crates)
	wantCrates(t, run(t, daemon, "retry-list", "--experiment", "pr-1", "--host", "crater-7", "--since", "1h"), crates)
	wantCrates(t, run(t, daemon, "retry-list", "--host", "crater-8"), nil)
	wantText(t, run(t, daemon, "incidents", "--experiment", "pr-2"), "No incidents")
	wantText(t, run(t, daemon, "incidents", "--from", dir, "--experiment", "pr-1", "--limit", "1"), "crater-7", " 150 ")

	files, _ := filepath.Glob(dir + "/date=*/host=crater-7/*.jsonl.gz")
	for command, args := range map[string][]string{"incidents": {"--json"}, "retry-list": {"--json"}, "diagnose": {"--json", h.log.Name()}} {
		files = append(files, filepath.Join(dir, command+".json"))
		rigtest.Check(t, os.WriteFile(files[len(files)-1], []byte(run(t, daemon, command, args...)), 0o600))
	}
	for _, file := range files {
		if _, err := daemon.Run(t.Context(), "retry-list", file); err == nil || !strings.Contains(err.Error(), "it is not a log, but") {
			t.Errorf("%s as a log: %v", file, err)
		}
	}

	rigtest.Need(t, "duckdb")
	manual, err := os.ReadFile("../docs/fleet.md")
	rigtest.Check(t, err)
	query := regexp.MustCompile("(?s)```sql\n(.*?)```").FindStringSubmatch(string(manual))[1]
	duckdb := exec.CommandContext(t.Context(), "duckdb", "-csv", "-c", strings.NewReplacer("s3://crater-records/prod", dir, "pr-137045", "pr-1").Replace(query))
	duckdb.Env = []string{"HOME=" + t.TempDir()}
	out, err := duckdb.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "crater-7,docker,150") {
		t.Errorf("the manual's query: %v\n%s", err, out)
	}
}

func TestRecordsLeaveAHostWhoseLedgerCannotBeWritten(t *testing.T) {
	h, dir, full := newHost(t), t.TempDir(), rigtest.Disk(t, rig.DiskOptions{})
	rigtest.Check(t, full.Fill())
	o := h.options("")
	o.StateDir, o.Args = full.Path("state"), []string{"--archive", "file://" + dir}
	daemon := rigtest.Daemon(t, o)
	crates := h.failJobs(t, "a", 50)
	awaitStatus(t, daemon, "the records to leave", func(s status.Status) bool { return s.Archive.Sent > 50 && s.Ledger.Error != "" })
	daemon.Kill()
	wantCrates(t, run(t, daemon, "retry-list", "--from", dir), crates)
}

func TestBadReceiversAndMissingSecretsLeaveTheHostProtected(t *testing.T) {
	h, secret := newHost(t), filepath.Join(t.TempDir(), "url")
	h.plantCold(t)
	o := h.options(fmt.Sprintf(`[[alert]]
name = "late"
url_file = %q
min_severity = "info"
[[alert]]
url = ""
formt = "slack"
[archive]
url = "s3://key:s3cret@bucket"
`, secret))
	o.Webhook = ""
	daemon := rigtest.Daemon(t, o)
	rigtest.Check(t, h.disk.FillTo(0.8))
	h.awaitShare(t, lowMark)

	doctor, err := daemon.Command(t.Context(), "doctor").Output()
	wantText(t, string(doctor), "fault    alerts          late: url_file: "+secret+": no such file", "fault    archive", `did you mean "alert.format"`)
	if shown := daemon.Output() + string(doctor) + run(t, daemon, "status"); err == nil || strings.Contains(shown, "s3cret") {
		t.Errorf("doctor passed, or a key is shown: %v\n%s", err, shown)
	}
	rigtest.Check(t, os.WriteFile(secret, []byte(h.hook.URL), 0o600))
	awaitAlert(t, h.hook, "the alert that waited", func(in incident.Incident) bool { return in.FreedBytes > 0 })
}

func TestAFullDiskIsAShortTalkInAChat(t *testing.T) {
	h := newHost(t)
	o := h.options(fmt.Sprintf("host = \"crater-7\"\n[[alert]]\nformat = \"slack\"\nurl = %q", h.hook.URL))
	o.Webhook = ""
	daemon := rigtest.Daemon(t, o)
	awaitReserves(t, daemon)
	rigtest.Check(t, h.disk.Fill())
	for i := range 30 {
		h.failJob(t, fmt.Sprintf("c%d-1.0.0", i), noSpace)
		time.Sleep(200 * time.Millisecond)
	}
	awaitStatus(t, daemon, "the disk to be stuck", func(s status.Status) bool { return s.Disks[0].Stuck && len(s.Incidents[0].Largest) > 0 })
	doctor, _ := daemon.Command(t.Context(), "doctor").Output()
	if wantText(t, string(doctor), "cannot bring it under its high mark of 75%. Largest"); strings.Contains(string(doctor), "crater-sidecar prune") {
		t.Errorf("doctor advises a prune:\n%s", doctor)
	}
	rigtest.Check(t, h.disk.Unfill())
	var texts []string
	rigtest.Eventually(t, "the end", func() bool {
		texts = nil
		for _, r := range h.hook.Requests() {
			texts = append(texts, decode[struct{ Text string }](t, r.Body).Text)
		}
		return len(texts) > 0 && strings.Contains(texts[len(texts)-1], "resolved")
	})
	last := texts[len(texts)-1]
	if wantText(t, last, "Run the failed crates again", "crater-7 in pr-1: resolved", "30 jobs failed"); len(texts) > 3 || strings.Count(last, "\n") > 3 || strings.Contains(last, "freed") {
		t.Errorf("got %q", texts)
	}
	t.Logf("%s", strings.Join(texts, "\n\n"))
}
