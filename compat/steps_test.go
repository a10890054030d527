package compat

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// TestPausedJob gives the recorded pause to a new sandbox, on a disk with room. The daemon
// leaves another's pause alone, so the job goes on only if the record was read.
func TestPausedJob(t *testing.T) {
	eachStep(t, "paused", dockerHost.startRunawayJob, func(t *testing.T, h dockerHost, s *rig.Sidecar, m stepManifest) {
		id, now := h.startSandbox(t, "while :; do sleep 1; done"), time.Now().UTC().Format(time.RFC3339Nano)
		rigtest.Docker(t, h.engine, "pause", id)
		replaceInState(t, s.StateDir, m.Pause.Sandbox, id)
		replaceInState(t, s.StateDir, m.Pause.At, now)
		rigtest.Check(t, s.Start(t.Context()))

		in := awaitIncident(t, s, m.Incident, "the pause to end", func(in incidentJSON) bool { return in.Contained[0].State != "paused" })
		if want := []step{{At: now, State: "resumed", Sandbox: id, Crate: m.Pause.Crate}}; !slices.Equal(in.Contained, want) {
			t.Errorf("got %+v, want %+v", in.Contained, want)
		}
		if state := rigtest.Docker(t, h.engine, "inspect", "--format", "{{.State.Status}}", id); state != "running" {
			t.Errorf("the sandbox is %s", state)
		}
	})
}

// TestFence starts on a host whose fault has been mended, and whose agent is still stopped.
func TestFence(t *testing.T) {
	eachStep(t, "fenced", dockerHost.breakWorkspace, func(t *testing.T, h dockerHost, s *rig.Sidecar, m stepManifest) {
		rigtest.Docker(t, h.engine, "stop", h.agent.Name)
		rigtest.Check(t, s.Start(t.Context()))
		awaitStatus(t, s, "the fence to stand", func(st statusJSON) bool {
			return step{At: st.Fence.Since, Stage: st.Fence.Stage, Reason: st.Fence.Reason} == m.Fence && st.At.Sub(st.StartedAt) > 3*time.Second &&
				slices.ContainsFunc(st.Incidents, func(in incidentJSON) bool { return in.ID == m.Incident })
		})
		run(t, s, "unfence")
		awaitIncident(t, s, m.Incident, "the fence to be lifted", func(in incidentJSON) bool { return in.Fence.Stage == "lifted" })
	})
}

// eachStep checks what each release left during a pause or a fence. takeUp starts the daemon
// on it, and sees the step through. It is not parallel, since recording sets a variable.
func eachStep(t *testing.T, name string, provoke func(dockerHost, *testing.T), takeUp func(*testing.T, dockerHost, *rig.Sidecar, stepManifest)) {
	t.Helper()
	eachRelease(t, func(t *testing.T, r release) {
		if r == "3df820f" {
			return // it neither paused nor fenced, and had no archive
		}
		if recording() {
			t.Run("record", func(t *testing.T) { r.recordStep(t, name, provoke) })
		}
		t.Run("commands read it", func(t *testing.T) { r.testReadStep(t, name) })
		t.Run("the daemon takes it up", func(t *testing.T) {
			h, m := newDockerHost(t), decode[stepManifest](t, r.read(t, name+"/manifest.json"))
			rigtest.Check(t, os.CopyFS(h.archive, os.DirFS(r.path(name+"/archive"))))
			o := h.options()
			o.StateDir = r.copyStateFolder(t, name)
			s := rigtest.Sidecar(t, o)
			takeUp(t, h, s, m)
			awaitStatus(t, s, "the alerts to go out", func(st statusJSON) bool { return st.Receivers[0].Queued == 0 })
			// What was sent must not be sent again.
			rigtest.Check(t, s.Restart(t.Context()))
			rigtest.Check(t, s.Stop())
			h.checkAlerts(t, m)
			h.checkArchive(t, s, m)
		})
	})
}

func (r release) testReadStep(t *testing.T, name string) {
	s, today := rigtest.Sidecar(t, rig.SidecarOptions{StateDir: r.copyStateFolder(t, name)}), facts{}
	from := " --from " + r.path(name+"/archive")
	for label, call := range map[string]string{
		"incidents": "incidents", "retry-list": "retry-list",
		"archived incidents": "incidents" + from, "archived retry-list": "retry-list" + from, "fleet": "fleet" + from,
	} {
		words := strings.Fields(call + " --json --since 36500d")
		lines := strings.Split(run(t, s, words[0], words[1:]...), "\n")
		// A command may hide a password that the release has stored.
		text := strings.ReplaceAll(strings.Join(lines, ","), "bot:"+password, "(hidden)")
		today.addValues(t, label, []byte("["+text+"]"))
	}
	r.check(t, name+"/read.txt", today)
}

func awaitIncident(t *testing.T, s *rig.Sidecar, id, what string, match func(incidentJSON) bool) (in incidentJSON) {
	t.Helper()
	rigtest.Eventually(t, what, func() bool {
		time.Sleep(100 * time.Millisecond) // each look starts a process
		in = decode[incidentJSON](t, []byte(run(t, s, "incidents", "--json", id)))
		return match(in)
	})
	return in
}

func (h dockerHost) checkAlerts(t *testing.T, m stepManifest) {
	t.Helper()
	var delivered []string
	for _, request := range h.hook.Requests() {
		if id := request.Header.Get("Webhook-Id"); slices.Contains(m.Alerts, id) {
			delivered = append(delivered, id)
		}
		if strings.Contains(string(request.Body), password) {
			t.Errorf("a password that the release stored was sent: %s", request.Body)
		}
	}
	if !slices.Equal(delivered, m.Alerts) {
		t.Errorf("the queued alerts are %q, and %q were delivered", m.Alerts, delivered)
	}
}

// checkArchive wants each job that waited exactly once. A later record of an incident or a
// fence may stand for the one that waited.
func (h dockerHost) checkArchive(t *testing.T, s *rig.Sidecar, m stepManifest) {
	t.Helper()
	key := func(r recordJSON) string { return r.Type + " " + r.Job.ID + r.Incident.ID + r.Fence.At }
	sent, instances := map[string]int{}, map[string]bool{}
	for _, r := range readArchive(t, h.archive) {
		sent[key(r)]++
		instances[r.Instance] = true
	}
	for _, text := range m.Records {
		r := decode[recordJSON](t, text)
		instances[r.Instance] = true
		if n := sent[key(r)]; n == 0 || n > 1 && r.Type == "job" {
			t.Errorf("%s waited, and is in the archive %d times", key(r), n)
		}
	}
	if len(instances) != 1 {
		t.Errorf("one host has the instances %q", slices.Sorted(maps.Keys(instances)))
	}
	fleet := decode[struct {
		Failed, Dropped, Unlisted int
		EarlierVanished           int `json:"earlier_vanished"`
	}](t, []byte(run(t, s, "fleet", "--json", "--since", "36500d")))
	if fleet.Failed != 4 || fleet.Dropped+fleet.Unlisted+fleet.EarlierVanished > 0 {
		t.Errorf("4 jobs failed and none was lost, but fleet says %+v", fleet)
	}
}

func readArchive(t *testing.T, dir string) (records []recordJSON) {
	t.Helper()
	paths, err := filepath.Glob(dir + "/date=*/host=*/*.jsonl.gz")
	rigtest.Check(t, err)
	for _, path := range paths {
		for line := range strings.Lines(string(unpack(t, path))) {
			records = append(records, decode[recordJSON](t, []byte(line)))
		}
	}
	return records
}
