package compat

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// neverFull keeps the daemon idle on a shared disk, however full that is.
const neverFull = "[workspace]\nlow = \"99.8%\"\nhigh = \"99.9%\"\nhold_at = \"100%\"\nreserve = \"4KiB\"\n"

// incidental matches the names that come and go with the machine or the
// moment. TestJSONOfFullRecords and TestOutputOnAFullDisk cover them.
var incidental = regexp.MustCompile(`\.(seconds_to_full|memory\.value\..*|readings\[\].*|\w*inodes|kept\[\]\.bytes)$|disk_time_to_full_seconds$`)

// liveHost is a running daemon with a log, a receiver and a metrics port.
type liveHost struct {
	*rig.Sidecar
	hook         *rig.Receiver
	log, address string
}

func startLiveHost(t *testing.T, ws *rig.Workspace, config string, args ...string) liveHost {
	t.Helper()
	h := liveHost{hook: rigtest.Receiver(t), log: filepath.Join(t.TempDir(), "agent.log")}
	appendText(t, h.log, "")
	config += fmt.Sprintf("[[alert]]\nurl = %q\nmin_severity = \"info\"\nsecret = \"not-a-secret\"\n", h.hook.URL)
	_, err := rig.BuildSidecar() // first, so that the port is free only for a moment
	rigtest.Check(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	rigtest.Check(t, err)
	h.address = free.Addr().String()
	free.Close()
	h.Sidecar = rigtest.Daemon(t, rig.SidecarOptions{
		Workspace: ws.Dir, Logs: []string{h.log}, Config: config, Args: append(args, "--json", "--listen", h.address),
	})
	return h
}

func (h liveHost) get(t *testing.T, path string) string {
	t.Helper()
	reply, err := http.Get("http://" + h.address + path)
	rigtest.Check(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: %s, %v", path, reply.Status, err)
	}
	return string(body)
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (crater_sidecar_\w+) (\w+)$`)
	metricSample = regexp.MustCompile(`(?m)^(crater_sidecar_\w+)(\{.*\})? `)
	metricLabel  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
)

// addMetrics adds each metric's type and labels, and the values of the labels
// that a rule can select by.
func (f facts) addMetrics(scrape string) {
	for _, match := range metricType.FindAllStringSubmatch(scrape, -1) {
		f.add("metric "+match[1], match[2])
	}
	for _, sample := range metricSample.FindAllStringSubmatch(scrape, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(sample[2], -1) {
			if name := label[1]; name == "host" || name == "version" {
				f.add("metric "+sample[1], "label "+name)
			} else {
				f.add("metric "+sample[1], "label "+label[0])
			}
		}
	}
}

func (f facts) addWebhooks(t *testing.T, hook *rig.Receiver) {
	t.Helper()
	for _, request := range hook.Requests() {
		f.addTypes(t, "webhook", string(request.Body))
		f.add("webhook request", request.Method+" "+request.Header.Get("Content-Type"))
		for header := range request.Header {
			if strings.HasPrefix(header, "Webhook-") {
				f.add("webhook request", "header "+header)
			}
		}
	}
}

// TestOutput runs every command that has --json, and the daemon, on a healthy disk.
func TestOutput(t *testing.T) {
	t.Parallel()
	ws, today := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{Size: rig.GiB, HostDefaults: true})), facts{}
	// An engine that is down has its fields and its metric too.
	h := startLiveHost(t, ws, neverFull, "--docker-host", "unix://"+filepath.Join(filepath.Dir(ws.Dir), "no.sock"))

	appendText(t, h.log, streamBefore)
	rigtest.Event(t, h.hook, "an alert with a job", func(e rig.Event) bool { return len(e.Incident.Jobs) > 0 })
	today.addTypes(t, "status", awaitStatus(t, h.Sidecar, "the reserve and the failed jobs", func(s statusJSON) bool {
		return s.Disks[0].ReserveBytes > 0 && len(s.Counts.Incidents) > 0 && s.Engines[0].Error != "" &&
			slices.ContainsFunc(s.Incidents, func(in incidentJSON) bool { return in.JobCount > 1 })
	}))
	today.addMetrics(h.get(t, "/metrics"))
	today.add("/healthz", strings.TrimSpace(h.get(t, "/healthz")))
	rigtest.Check(t, h.Stop())
	today.addWebhooks(t, h.hook)
	for line := range strings.Lines(h.Output()) {
		for key := range decode[map[string]json.RawMessage](t, []byte(line)) {
			if key == "time" || key == "level" || key == "msg" { // the other keys belong to one message
				today.add("run."+key, "in the log")
			}
		}
	}

	// Plant only once the daemon has stopped. The log's damaged cache starts a deep repair,
	// which would remove these made-up repositories and leave nothing to prune.
	rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: 64 * rig.KiB, Age: 240 * time.Hour})
	_, err := ws.PlantSource("worker-0-tc1", rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "pinned", Size: 64 * rig.KiB}))
	rigtest.Check(t, err)
	job := filepath.Join(t.TempDir(), "job.log")
	appendText(t, job, diskFullJob)
	for _, call := range [][]string{
		{"diagnose", job, h.log}, {"retry-list", job}, {"prune", "--all", "--dry-run"}, {"release"}, {"prune", "--all"},
		{"incidents"}, {"config"}, {"version"},
	} {
		today.addTypes(t, call[0], run(t, h.Sidecar, call[0], append(call[1:], "--json")...))
	}
	rigtest.Check(t, os.RemoveAll(ws.Dir)) // a fault comes with its fix
	checks, _ := runAnyExit(t, h.Sidecar, "doctor", "--json")
	today.addTypes(t, "doctor", checks)

	maps.DeleteFunc(today, func(name string, _ []string) bool { return incidental.MatchString(name) })
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "output.txt", today) })
}

// TestOutputOnAFullDisk covers what only a filling disk and a prune make the daemon say.
func TestOutputOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk, today := rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs}), facts{}
	ws := rigtest.Workspace(t, disk)
	rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "cold", Size: rig.MiB, Age: 240 * time.Hour})
	_, err := ws.PlantSource("worker-0-tc1", rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "pinned", Size: rig.MiB}))
	rigtest.Check(t, err)
	h := startLiveHost(t, ws, "[workspace]\nreserve = \"0\"\n")

	scrape := ""
	for share := 0.1; share < 0.95 && !strings.Contains(scrape, "disk_time_to_full_seconds"); share += 0.01 {
		rigtest.Check(t, disk.FillTo(share))
		time.Sleep(200 * time.Millisecond)
		scrape = h.get(t, "/metrics")
	}
	today.addMetrics(scrape)
	rigtest.Check(t, disk.FillTo(0.99))
	appendText(t, h.log, diskFullJob)
	rigtest.Event(t, h.hook, "the alert that the disk is stuck", func(e rig.Event) bool {
		in := decode[incidentJSON](t, e.Data)
		return in.Stuck && in.JobCount > 0
	})
	today.addTypes(t, "status", run(t, h.Sidecar, "status", "--json"))
	rigtest.Check(t, h.Stop())
	today.addWebhooks(t, h.hook)
	today.addTypes(t, "incidents", run(t, h.Sidecar, "incidents", "--json"))

	maps.DeleteFunc(today, func(name string, _ []string) bool {
		return strings.Contains(name, ".memory.value.") || strings.HasSuffix(name, ".seconds_to_full")
	})
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "output-full-disk.txt", today) })
}
