package monitoring_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rigtest.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// server is a private Prometheus or Alertmanager, known by its root URL.
type server string

// startServer runs program in a folder of its own, with config as its file.
func startServer(t *testing.T, program, config string, args ...string) server {
	dir, address := t.TempDir(), freeAddress(t)
	rigtest.Check(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	var out rig.Buffer
	cmd := exec.Command(program, append(args, "--config.file=config.yml", "--web.listen-address="+address)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &out
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Pdeathsig fires when the parent thread ends, so keep that thread.
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	rigtest.Check(t, cmd.Start())
	t.Cleanup(func() {
		rigtest.Check(t, cmd.Process.Kill())
		_ = cmd.Wait() // reports the kill
		if t.Failed() {
			t.Logf("%s:\n%s", program, out.String())
		}
	})
	s := server("http://" + address)
	rigtest.Eventually(t, program+" to be ready", func() bool {
		reply, err := http.Get(string(s) + "/-/ready")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
	return s
}

func get[T any](t *testing.T, s server, path string) (answer T) {
	t.Helper()
	reply, err := http.Get(string(s) + path)
	rigtest.Check(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", path, reply.Status)
	}
	rigtest.Check(t, json.NewDecoder(reply.Body).Decode(&answer))
	return answer
}

// await waits until a query has a result.
func (s server) await(t *testing.T, query string) {
	t.Helper()
	type answer struct {
		Data struct{ Result []json.RawMessage }
	}
	rigtest.Eventually(t, "a result of "+query, func() bool {
		return len(get[answer](t, s, "/api/v1/query?query="+url.QueryEscape(query)).Data.Result) > 0
	})
}

func TestPrometheusScrapesTheDaemon(t *testing.T) {
	rigtest.Need(t, "prometheus")
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	old := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "old", Size: 30 * rig.MiB, Age: 48 * time.Hour})
	engine := rigtest.Engine(t, rig.EngineOptions{Dir: rigtest.Disk(t, rig.DiskOptions{}).Dir})
	logs, address := t.TempDir(), freeAddress(t)
	daemon := rigtest.Daemon(t, rig.SidecarOptions{
		Workspace: ws.Dir, Engine: engine, Logs: []string{logs}, Webhook: rigtest.Receiver(t).URL, Args: []string{"--listen", address},
		Config: "host = \"crater-7\"\n",
	})

	// The configuration is the manual's, only faster.
	rules, err := filepath.Abs("rules.yml")
	rigtest.Check(t, err)
	config := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(read(t, "../docs/alerts.md"))[1]
	config = regexp.MustCompile(`targets: .*`).ReplaceAllLiteralString(config, fmt.Sprintf("targets: [%q]", address))
	config = strings.Replace(config, "rules.yml", fmt.Sprintf("%q", rules), 1) + "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
	prometheus := startServer(t, "prometheus", config, "--storage.tsdb.path=data")
	prometheus.await(t, `crater_sidecar_removed_total{kind="git-checkout"} == 0`)

	rigtest.Check(t, disk.FillTo(0.8))
	prometheus.await(t, `increase(crater_sidecar_removed_total{kind="git-checkout"}[5m]) > 0`)
	prometheus.await(t, `crater_sidecar_freed_bytes_total{resource="workspace-disk"} > 1e7`)

	rigtest.Eventually(t, "a disk that is full with nothing left to free", func() bool {
		rigtest.Check(t, disk.Fill())
		gone := !rig.Exists(ws.Path(".crater-sidecar", "reserve")) && !rig.Exists(old.Store)
		trash, _ := os.ReadDir(ws.Path(".crater-sidecar", "trash")) // what is there has yet to be freed
		return gone && len(trash) == 0 && rigtest.Usage(t, disk).Free == 0
	})
	rigtest.Check(t, os.WriteFile(filepath.Join(logs, "job.txt"), []byte(read(t, "../testdata/logs/job-workspace-full.log")), 0o600))
	prometheus.await(t, `crater_sidecar_jobs_hit_total{cause="disk-full",blame="host"} > 0`)
	prometheus.await(t, `ALERTS{alertname="CraterDiskFull",resource="workspace-disk",host="crater-7"}`)
	for _, p := range panels(t) {
		for _, target := range p.Targets {
			prometheus.await(t, target.query("crater-7"))
		}
	}
	table := attentionTable(t).query(".*")
	prometheus.await(t, table+` and on (host, alertname) label_replace(`+hostNames+`{host="crater-7"}, "alertname", "Open incident", "", "")`)

	rigtest.Check(t, daemon.Stop())
	prometheus.await(t, table+` and on (host, alertname) ALERTS{alertname="CraterSidecarSilent",host="crater-7"}`)
}

func TestAlertmanagerShowsAFullDisk(t *testing.T) {
	rigtest.Need(t, "prometheus-alertmanager")
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	old := rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "old", Size: 30 * rig.MiB, Age: 48 * time.Hour})
	rigtest.Check(t, disk.Fill())
	people := rigtest.Receiver(t)
	alertmanager := startServer(t, "prometheus-alertmanager", fmt.Sprintf(`
route: {receiver: people, group_by: [host, incident], group_wait: 1s, group_interval: 1s}
receivers: [{name: people, webhook_configs: [{url: %q}]}]
`, people.URL), "--storage.path=data", "--cluster.listen-address=")
	rigtest.Daemon(t, rig.SidecarOptions{
		Workspace: ws.Dir, Config: fmt.Sprintf("host = \"crater-7\"\n[[alert]]\nformat = \"alertmanager\"\nurl = %q\n", alertmanager),
	})

	type labels struct{ Alertname, Host, Cause, Area string }
	type alert struct{ Labels labels }
	want := alert{labels{"CraterSidecarIncident", "crater-7", "disk-full", "workspace"}}
	shown := func() []alert { return get[[]alert](t, alertmanager, "/api/v2/alerts") }
	told := func(status string) bool {
		return slices.ContainsFunc(people.Requests(), func(r rig.Request) bool {
			var notice struct {
				Status string
				Alerts []alert
			}
			rigtest.Check(t, json.Unmarshal(r.Body, &notice))
			return notice.Status == status && slices.Contains(notice.Alerts, want)
		})
	}
	rigtest.Eventually(t, "the alert to fire", func() bool { return slices.Contains(shown(), want) && told("firing") })
	rigtest.Eventually(t, "the alert to resolve", func() bool { return len(shown()) == 0 && told("resolved") })
	if rig.Exists(old.Dir) {
		t.Error("the alert resolved, and nothing was pruned")
	}
}
