package status

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// troubledStatus has every series, and the word "private" in all its free text.
func troubledStatus() Status {
	const text = "private"
	disk := probes.Disk{TotalBytes: 1000, FreeBytes: 400, TotalInodes: 100, FreeInodes: 10, RootBytes: 50}
	return Status{
		Host: "crater-\xff", Version: "1.2.3", WorkspaceProblem: text, CraterPurge: crater.PurgeWaiting,
		Disks: []DiskStatus{
			{Resource: incident.WorkspaceDisk, Path: text, State: probes.StateOK, Disk: disk, HighPercent: 75, PurgePercent: 78, SecondsToFull: 30, Stuck: true, Write: probes.StateOK},
			{Resource: incident.DockerDisk, State: probes.StateOK, Disk: disk, SameAs: incident.WorkspaceDisk},
			{Resource: incident.ContainerdDisk, State: probes.StateHung, Error: text},
		},
		Memory:    probes.Reading[probes.Memory]{State: probes.StateOK, Value: probes.Memory{TotalBytes: 64, OOMKills: 3}},
		Engines:   []EngineStatus{{Resource: incident.DockerEngine, Address: text, State: probes.StateFull, Error: text}},
		Workers:   []crater.Worker{{Name: text, Crate: text}},
		Sources:   []watcher.SourceStatus{{Source: text, Problem: text, Gaps: 2}, {Source: text, Gaps: 3}},
		Fence:     FenceStatus{Early: incident.Host},
		Hold:      HoldStatus{On: true, Waiting: 4},
		Incidents: []incident.Incident{{ID: text, Summary: text, Severity: incident.Critical}},
		Receivers: []alert.Health{{Name: "zulip-1", Queued: 6, LastError: text}},
		Archive:   archive.Health{URL: "s3://b", LastError: text},
		Ledger:    LedgerStatus{Error: text, Backlog: 7},
		Counts: Counts{
			Counts: tally.Counts{
				CraterPurges: 2, Planned: []incident.Total{{Kind: incident.Target, Count: 1}},
				Removed: []incident.Total{{Kind: incident.Image, Count: 2, Bytes: 900}, {Kind: incident.Command, Count: 1}},
			},
			Peaks:      []tally.Peak{{Disk: incident.WorkspaceDisk}},
			Incidents:  map[crater.Cause]int{crater.CauseDiskFull: 1},
			Jobs:       map[crater.Cause]map[crater.Blame]int{crater.CauseDiskFull: {crater.BlameHost: 8, crater.BlameNetwork: 1}},
			FreedBytes: map[incident.Resource]uint64{incident.WorkspaceDisk: 800},
		},
	}
}

func scrapeStatus(t *testing.T, status Status) string {
	t.Helper()
	reply, asked := httptest.NewRecorder(), 0
	metricsHandler(func(context.Context) (Status, error) {
		asked++
		return status, nil
	}, []incident.Kind{incident.Target}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK || asked != 1 {
		t.Fatalf("status %d after %d snapshots: %s", reply.Code, asked, reply.Body)
	}
	return reply.Body.String()
}

func TestMetricsGiveTheSnapshot(t *testing.T) {
	page := scrapeStatus(t, troubledStatus())
	for _, series := range []string{
		`info{host="crater-?",version="1.2.3"} 1`,
		`workspace_protected 0`,
		`disk_used_ratio{resource="workspace-disk"} 0.9`,
		`disk_mark_ratio{mark="high",resource="workspace-disk"} 0.75`,
		`disk_writable_bytes{resource="workspace-disk"} 450`,
		`disk_purge_ratio{resource="workspace-disk"} 0.78`,
		`disk_stuck{resource="workspace-disk"} 1`,
		`disk_full{resource="workspace-disk"} 0`,
		`disk_up{resource="docker-disk"} 1`,
		`disk_up{resource="containerd-disk"} 0`,
		`oom_kills_total 3`,
		`crater_purge_active 1`,
		`crater_purges_total 2`,
		`engine_up{engine="docker"} 0`,
		`log_sources_failing 1`,
		`log_gaps_total 5`,
		`hold_waiting_jobs 4`,
		`incidents_open{severity="critical"} 1`,
		`incidents_total{cause="disk-full"} 1`,
		`jobs_hit_total{blame="host",cause="disk-full"} 8`,
		`jobs_hit_total{blame="network",cause="disk-full"} 1`,
		`removed_bytes_total{kind="image"} 900`,
		`freed_bytes_total{resource="workspace-disk"} 800`,
		`receiver_up{receiver="zulip-1"} 0`,
		`alerts_queued{receiver="zulip-1"} 6`,
		`ledger_up 0`,
		// What has not happened yet is served as zero.
		`incidents_open{severity="warning"} 0`,
		`incidents_total{cause="blind"} 0`,
		`jobs_hit_total{blame="host",cause="docker"} 0`,
		`removed_total{kind="target"} 0`,
		`prune_failures_total{resource="containerd-disk"} 0`,
	} {
		if !strings.Contains(page, "\ncrater_sidecar_"+series+"\n") {
			t.Errorf("missing: %s", series)
		}
	}
	for _, text := range []string{"private", `kind="command"`, `disk_full{resource="docker-disk"}`, `disk_full{resource="containerd-disk"}`} {
		if strings.Contains(page, text) {
			t.Errorf("served: %s", text)
		}
	}
	problems, err := promlint.New(strings.NewReader(page)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("against Prometheus's conventions: %v %v", problems, err)
	}
}

func TestMetricsLeaveOutWhatWasNotMeasured(t *testing.T) {
	page := scrapeStatus(t, Status{Disks: []DiskStatus{{Resource: incident.DockerDisk, State: probes.StateOK}}})
	for _, name := range []string{"memory_size_bytes", "oom_kills_total", "disk_time_to_full_seconds", "disk_purge_ratio", "workspace_protected"} {
		if strings.Contains(page, "crater_sidecar_"+name) {
			t.Errorf("served: %s", name)
		}
	}
}

func TestMetricsFailWithTheMainLoop(t *testing.T) {
	reply := httptest.NewRecorder()
	metricsHandler(func(context.Context) (Status, error) { return Status{}, errors.New("no answer") }, nil).
		ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusServiceUnavailable || reply.Body.String() != "no answer\n" {
		t.Errorf("got %d: %s", reply.Code, reply.Body)
	}
}

func TestMetricsThatAreNamedAreServed(t *testing.T) {
	name := regexp.MustCompile(`\b(?:crater_sidecar|process)_[a-z_]+\b`)
	served := name.FindAllString(scrapeStatus(t, troubledStatus()), -1)
	named := func(path string) []string {
		text, err := os.ReadFile(path)
		rigtest.Check(t, err)
		return name.FindAllString(string(text), -1)
	}
	for _, path := range []string{"../../monitoring/rules.yml", "../../monitoring/dashboard.json", "../../docs/reference.md"} {
		metrics := named(path)
		if len(metrics) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, metric := range metrics {
			if !slices.Contains(served, metric) {
				t.Errorf("%s names %s, which is not served", path, metric)
			}
		}
	}
	documented := named("../../docs/reference.md")
	for _, metric := range slices.Compact(served) {
		if strings.HasPrefix(metric, "crater_sidecar_") && !slices.Contains(documented, metric) {
			t.Errorf("%s is not documented", metric)
		}
	}
}
