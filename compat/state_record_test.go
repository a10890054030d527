package compat

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// recordState runs the daemon through a resolved incident and into two open
// ones, with one of its two receivers down, and stops it in the middle of jobs.
func (r release) recordState(t *testing.T) {
	t.Helper()
	t.Setenv("TMPDIR", "/tmp") // the workspace's path is recorded too
	disk := rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs})
	ws := rigtest.Workspace(t, disk)
	rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: 240 * time.Hour})
	up, down := rigtest.Receiver(t), rigtest.Receiver(t)
	m := manifest{LogDir: neutralDir(t), Identities: map[string]string{}}
	logs := []struct{ name, before, after string }{
		{"jobs/killed.log", killedJob, ""},
		{"jobs/disk-full.log", diskFullJob, diskFullAfter},
		{"jobs/retried.log", retriedBefore, retriedAfter},
		{"jobs/warned.log", warnedBefore, warnedAfter},
		{"agent.log", streamBefore, streamAfter},
	}
	for _, log := range logs {
		appendText(t, filepath.Join(m.LogDir, log.name), "")
		m.Identities[log.name] = fileIdentity(t, filepath.Join(m.LogDir, log.name))
		r.write(t, "state/logs/"+log.name, []byte(log.before))
		if log.after != "" {
			r.write(t, "state/rest/"+log.name, []byte(log.after))
		}
	}
	s := rigtest.Daemon(t, stateOptions(ws, "", m.LogDir, "[workspace]\nreserve = \"0\"\n", up, down))

	appendText(t, filepath.Join(m.LogDir, logs[0].name), logs[0].before)
	rigtest.Event(t, down, "the first incident to resolve", func(e rig.Event) bool { return e.Type == "incident.resolved" })
	down.SetDown(true)
	rigtest.Check(t, disk.Fill())
	awaitStatus(t, s, "the prune", func(st statusJSON) bool { return st.LastPrune != nil })
	for _, log := range logs[1:] {
		appendText(t, filepath.Join(m.LogDir, log.name), log.before)
	}
	awaitStatus(t, s, "three jobs in two announced incidents", func(st statusJSON) bool {
		jobs := 0
		m.Open = nil
		for _, in := range st.Incidents {
			if slices.ContainsFunc(up.Events(), func(e rig.Event) bool { return e.Incident.ID == in.ID && len(e.Incident.Jobs) > 0 }) {
				jobs += in.JobCount
				m.Open = append(m.Open, in.ID)
			}
		}
		return jobs == 3 && len(m.Open) == 2
	})
	rigtest.Check(t, s.Stop())
	r.saveStateFolder(t, "state", s.StateDir)

	db := openLedger(t, s.StateDir)
	defer db.Close()
	var queued []byte
	rigtest.Check(t, db.QueryRow("SELECT json_group_array(id ORDER BY seq) FROM outbox").Scan(&queued))
	if m.Queued = decode[[]string](t, queued); len(m.Queued) == 0 {
		t.Fatal("no alert is queued")
	}
	text, err := json.MarshalIndent(m, "", "\t")
	rigtest.Check(t, err)
	r.write(t, filepath.Join("state", "manifest.json"), append(text, '\n'))
}
