package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// stateOptions configures both the release's daemon and today's. Records are
// kept for a century, so that the fixture does not age out.
func stateOptions(ws *rig.Workspace, stateDir, logDir, marks string, up, down *rig.Receiver) rig.SidecarOptions {
	const receiver = "[[alert]]\nname = %q\nurl = %q\nmin_severity = \"info\"\n"
	return rig.SidecarOptions{
		Workspace: ws.Dir, StateDir: stateDir,
		Logs: []string{filepath.Join(logDir, "agent.log"), filepath.Join(logDir, "jobs")},
		Config: "host = \"agent-1\"\n[ledger]\nmax_age = \"36500d\"\n" + marks +
			fmt.Sprintf(receiver, "up", up.URL) + fmt.Sprintf(receiver, "down", down.URL),
	}
}

// TestState is not parallel, since recording sets a variable.
func TestState(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		if recording() {
			r.recordState(t)
		}
		t.Run("commands read it", r.testReadState)
		t.Run("the daemon takes it up", r.testTakeUpState)
	})
}

func (r release) testReadState(t *testing.T) {
	s, today := rigtest.Sidecar(t, rig.SidecarOptions{StateDir: r.copyStateFolder(t, "state")}), facts{}
	for _, command := range []string{"incidents", "retry-list"} {
		lines := strings.Split(run(t, s, command, "--json"), "\n")
		today.addValues(t, command, []byte("["+strings.Join(lines, ",")+"]"))
	}
	today.add("retry-list as text", fmt.Sprintf("%q", run(t, s, "retry-list")))
	r.check(t, "state/read.txt", today)
}

// testTakeUpState compares today's daemon with what the release's own made of
// the same state and the same further lines.
func (r release) testTakeUpState(t *testing.T) {
	m, today := decode[manifest](t, r.read(t, "state/manifest.json")), facts{}
	stateDir := r.copyStateFolder(t, "state")
	logDir := r.copyLogs(t, m, stateDir)
	up, down := rigtest.Receiver(t), rigtest.Receiver(t)
	ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs}))
	s := rigtest.Daemon(t, stateOptions(ws, stateDir, logDir, neverFull, up, down))

	// Nothing new has been logged, so only the position can name the workers.
	fields := decode[map[string]json.RawMessage](t, []byte(awaitStatus(t, s, "the workers that the position holds", func(st statusJSON) bool {
		return len(st.Workers) > 0 || st.At.Sub(st.StartedAt).Seconds() > 5
	})))
	today.addValues(t, "status.workers", fields["workers"])
	for name := range m.Identities {
		if rest, err := os.ReadFile(r.path("state/rest/" + name)); err == nil {
			appendText(t, filepath.Join(logDir, name), string(rest))
		}
	}
	awaitStatus(t, s, "every incident to resolve and every alert to go out", func(st statusJSON) bool {
		return len(st.Incidents) == 0 && st.Receivers[0].Queued+st.Receivers[1].Queued == 0
	})
	// What was delivered must not be sent again, nor what was read be read again.
	rigtest.Check(t, s.Restart(t.Context()))
	awaitStatus(t, s, "time for a repeat", func(st statusJSON) bool { return st.At.Sub(st.StartedAt).Seconds() > 3 })
	rigtest.Check(t, s.Stop())

	for _, id := range m.Open {
		var turns []string
		for _, e := range up.Events() {
			if e.Incident.ID == id {
				turns = append(turns, e.Type)
			}
		}
		if !slices.Equal(turns, []string{"incident.resolved"}) {
			t.Errorf("incident %s was announced by the release, and must only resolve: got %q", id, turns)
		}
	}
	var delivered []string
	for _, request := range down.Requests() {
		if id := request.Header.Get("Webhook-Id"); slices.Contains(m.Queued, id) {
			delivered = append(delivered, id)
			today.addValues(t, "queued alert "+id, request.Body)
		}
	}
	if !slices.Equal(delivered, m.Queued) {
		t.Errorf("the queued alerts are %q, and %q were delivered", m.Queued, delivered)
	}
	today.addJobs(t, m, strings.ReplaceAll(run(t, s, "incidents", "--json"), logDir, m.LogDir))
	r.check(t, "state/taken-up.txt", today)
}

// addJobs adds what the logs say of each job in the ledger, and how often it is
// there. It leaves out the verdict and the blame, which depend on the host's disk.
func (f facts) addJobs(t *testing.T, m manifest, incidents string) {
	t.Helper()
	var crates []string
	counted := 0
	for line := range strings.Lines(incidents) {
		in := decode[incidentJSON](t, []byte(line))
		if in.Cause == "blind" {
			t.Errorf("lines were lost in taking up the logs: %s: %s", in.Summary, in.Reason)
		}
		if slices.Contains(m.Open, in.ID) {
			f.add("incident "+in.ID, fmt.Sprintf("%s, opened at %s", in.State, in.OpenedAt.UTC()))
		}
		counted += in.JobCount
		for _, job := range in.Jobs {
			name := "job " + job.Crate
			crates = append(crates, job.Crate)
			f.add(name, "id "+job.ID)
			f.add(name, fmt.Sprintf("%s on %s for %s in %s, %d attempts", job.Cause, job.Toolchain, job.Experiment, job.Worker, job.Attempts))
			f.add(name, fmt.Sprintf("source %q, path %q, dependency %q", job.Source, job.Path, job.GitDependency))
			for _, e := range job.Evidence {
				f.add(name, fmt.Sprintf("line %d: %s", e.Line, e.Text))
			}
			if in.Cause != "disk-full" && slices.Contains(m.Open, in.ID) {
				f.add(name, "in incident "+in.ID)
			}
		}
	}
	slices.Sort(crates)
	f.add("the list of jobs", fmt.Sprintf("%q, counted as %d", crates, counted))
}
