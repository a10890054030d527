package monitoring_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// hostNames is the recorded series that gives each target its host's name.
const hostNames = "instance:crater_sidecar_info:host"

type panel struct {
	Type, Title, Description string
	Targets                  []target
}

type target struct{ Expr, LegendFormat string }

// query is what Grafana sends for the hosts that match a pattern.
func (q target) query(hosts string) string {
	return strings.NewReplacer("$host", hosts, "$__rate_interval", "1m", "$__range", "5m", "$__interval", "1s").Replace(q.Expr)
}

func panels(t *testing.T) []panel {
	var dashboard struct{ Panels []panel }
	rigtest.Check(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panel")
	}
	return dashboard.Panels
}

func attentionTable(t *testing.T) target {
	for _, p := range panels(t) {
		if p.Type == "table" {
			return p.Targets[0]
		}
	}
	t.Fatal("the dashboard has no table")
	return target{}
}

func TestEveryPanelIsDescribedAndFollowsTheChosenHosts(t *testing.T) {
	for _, p := range panels(t) {
		if p.Description == "" || len(p.Targets) == 0 {
			t.Errorf("%s lacks a description or a query", p.Title)
		}
		for _, q := range p.Targets {
			if !strings.Contains(q.Expr, `host=~"$host"`) || strings.Contains(q.LegendFormat, "instance") {
				t.Errorf("%s does not go by the host's name: %+v", p.Title, q)
			}
		}
	}
}

func TestGraphsHaveFewLinesForFiftyHosts(t *testing.T) {
	rigtest.Need(t, "prometheus")
	t.Parallel()
	address := freeAddress(t)
	ws := rigtest.Workspace(t, rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs}))
	rigtest.Daemon(t, rig.SidecarOptions{Workspace: ws.Dir, Args: []string{"--dry-run", "--listen", address}})

	// One daemon is scraped under fifty names.
	rules, err := filepath.Abs("rules.yml")
	rigtest.Check(t, err)
	config := fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: crater-sidecar
    metric_relabel_configs: [{source_labels: [host, instance], regex: ".+;(.+)", target_label: host, replacement: "crater-$1"}]
    static_configs:
`, rules)
	for i := range 50 {
		config += fmt.Sprintf("      - {targets: [%q], labels: {instance: \"%d\"}}\n", address, i)
	}
	prometheus := startServer(t, "prometheus", config, "--storage.tsdb.path=data")
	prometheus.await(t, `count(count_over_time(`+hostNames+`{host=~"crater-.+"}[1m]) > 8) == 50`)

	type series struct{ Metric struct{ Host string } }
	type answer struct{ Data struct{ Result []series } }
	now := time.Now().Unix()
	for _, p := range panels(t) {
		if p.Type != "timeseries" {
			continue
		}
		lines, hosts := 0, 0
		for _, q := range p.Targets {
			form := url.Values{"query": {q.query(".*")}, "start": {strconv.FormatInt(now-3, 10)}, "end": {strconv.FormatInt(now, 10)}, "step": {"1"}}
			for _, line := range get[answer](t, prometheus, "/api/v1/query_range?"+form.Encode()).Data.Result {
				lines++
				if line.Metric.Host != "" {
					hosts++
				}
			}
		}
		if lines > 8 || p.Title == "Workspace disk in use" && hosts != 5 {
			t.Errorf("%s has %d lines, %d of them for single hosts", p.Title, lines, hosts)
		}
	}
}
