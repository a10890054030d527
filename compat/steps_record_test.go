package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// password is in a URL in the log of each job that failJobs fails.
const password = "hunter2"

// stepManifest describes what a release left when it was stopped during a pause or a
// fence. Its state is beside it in folder/*.gz, and what it had sent is in archive.
type stepManifest struct {
	// Incident is the open incident that holds the pause or the fence.
	Incident string `json:"incident"`
	Pause    step   `json:"pause,omitzero"`
	Fence    step   `json:"fence,omitzero"`
	// Alerts holds the IDs of the alerts that wait, in order, and Records the archive's records that do.
	Alerts  []string          `json:"alerts"`
	Records []json.RawMessage `json:"records"`
}

// failJobs has the agent log two jobs that Docker has failed.
func (h dockerHost) failJobs(t *testing.T, prefix string) {
	t.Helper()
	for i := range 2 {
		crate := fmt.Sprintf("%s%d-1.0.0", prefix, i)
		h.log(t, "INFO", "crater::runner::worker", "worker-0 processing crate "+crate)
		h.log(t, "INFO", "crater::runner::test", "checking "+crate+" against master#aaaa for pr-1000")
		h.log(t, "ERROR", "crater::runner::worker", "task check master#aaaa of crate "+crate+" failed")
		h.log(t, "ERROR", "crater::utils", "Error response from daemon: pull https://bot:"+password+"@example.org/x failed")
	}
	h.log(t, "INFO", "crater::runner::worker", "worker-0 processing crate "+prefix+"-next-1.0.0")
}

func (h dockerHost) log(t *testing.T, level, target, text string) {
	t.Helper()
	rigtest.Check(t, h.agent.Log(strings.TrimSpace(rig.StreamLine(time.Now(), level, target, text))))
}

// startRunawayJob starts a job that would fill the workspace.
func (h dockerHost) startRunawayJob(t *testing.T) {
	t.Helper()
	rigtest.Check(t, h.disk.FillTo(0.85))
	h.log(t, "INFO", "crater::runner::worker", "worker-3 processing crate hog-1.0.0")
	h.log(t, "INFO", "crater::runner::test", "checking hog-1.0.0 against master#aaaa for pr-1000")
	h.startSandbox(t, `i=0; while :; do /usr/bin/fallocate -o ${i}M -l 400M /opt/rustwide/target/big; i=$((i+400)); sleep 0.1; done`)
}

// breakWorkspace makes the workspace read-only.
func (h dockerHost) breakWorkspace(t *testing.T) {
	t.Helper()
	rigtest.Check(t, h.disk.Abort())
}

// recordStep runs the daemon until two jobs are in the archive. With the archive and the
// receiver down, two more fail and provoke leads to a pause or a fence. Then the daemon is stopped.
func (r release) recordStep(t *testing.T, name string, provoke func(dockerHost, *testing.T)) {
	t.Helper()
	t.Setenv("TMPDIR", "/tmp") // the disks' paths are recorded too
	h := newDockerHost(t)
	s := rigtest.Daemon(t, h.options())
	hasJobs := func(n int) func(statusJSON) bool {
		return func(st statusJSON) bool {
			return slices.ContainsFunc(st.Incidents, func(in incidentJSON) bool { return in.JobCount >= n })
		}
	}
	awaitStatus(t, s, "the agent", func(st statusJSON) bool { return st.Fence.AgentFound })
	h.failJobs(t, "sent")
	awaitStatus(t, s, "the first jobs", hasJobs(2))
	rigtest.Check(t, s.Stop())
	rigtest.Check(t, os.CopyFS(r.path(name+"/archive"), os.DirFS(h.archive)))

	rigtest.Check(t, errors.Join(os.RemoveAll(h.archive), os.WriteFile(h.archive, nil, 0o600)))
	h.hook.SetDown(true)
	rigtest.Check(t, s.Start(t.Context()))
	h.failJobs(t, "queued")
	rigtest.Eventually(t, "the later jobs", func() bool { return strings.Count(run(t, s, "incidents", "--json"), `"crate":"queued`) >= 2 })
	provoke(h, t)
	var m stepManifest
	awaitStatus(t, s, "the pause or the fence", func(st statusJSON) bool {
		for _, in := range st.Incidents {
			if len(in.Contained) > 0 && in.Contained[0].State == "paused" {
				m.Incident, m.Pause = in.ID, in.Contained[0]
			} else if in.Fence.Stage == "fenced" {
				m.Incident, m.Fence = in.ID, in.Fence
			}
		}
		return m.Incident != "" && st.Receivers[0].Queued > 0
	})
	rigtest.Check(t, s.Stop())
	r.saveStateFolder(t, name, s.StateDir)

	db := openLedger(t, s.StateDir)
	defer db.Close()
	var alerts, records []byte
	rigtest.Check(t, db.QueryRow(`SELECT json_group_array(id ORDER BY seq) FILTER (WHERE receiver != ''),
		json_group_array(json(CAST(body AS TEXT)) ORDER BY seq) FILTER (WHERE receiver = '') FROM outbox`).Scan(&alerts, &records))
	m.Alerts, m.Records = decode[[]string](t, alerts), decode[[]json.RawMessage](t, records)
	if len(m.Alerts) == 0 || len(m.Records) == 0 {
		t.Fatalf("%d alerts and %d records wait", len(m.Alerts), len(m.Records))
	}
	text, err := json.MarshalIndent(m, "", "\t")
	rigtest.Check(t, err)
	r.write(t, name+"/manifest.json", append(text, '\n'))
}
