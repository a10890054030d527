package alert

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// timeline lists each alert posted as "when severity cause state".
func timeline(t *testing.T, h *harness) []string {
	var all []string
	requests := h.got()
	for _, r := range requests {
		var alerts []promAlert
		must(t, json.Unmarshal(r.body, &alerts))
		for _, a := range alerts {
			state := "ended"
			if a.EndsAt.After(r.at) {
				state = "firing"
			}
			all = append(all, fmt.Sprint(r.at.Sub(requests[0].at), " ", a.Labels.Severity, " ", a.Labels.Cause, " ", state))
		}
	}
	return all
}

func pressure(id string) incident.Event {
	e := event(incident.EventOpened, id, "", incident.Warning)
	e.Data.Cause = incident.DiskPressure
	return e
}

func TestAlertmanagerTimelines(t *testing.T) {
	r := receiver("am", Alertmanager)
	for name, c := range map[string]struct {
		play func(*harness)
		want []string
	}{
		"renewed while firing, and ended when its labels change": {func(h *harness) {
			h.tell(pressure("a"))
			pass(70 * time.Second)
			h.tell(event(incident.EventUpdated, "a", incident.Warning, incident.Critical))
			pass(time.Minute)
			h.tell(resolved("a"))
		}, []string{
			"0s warning disk-pressure firing", "1m0s warning disk-pressure firing",
			"1m10s warning disk-pressure ended", "1m10s critical disk-full firing",
			"2m0s critical disk-full firing", "2m10s critical disk-full ended",
		}},
		"a short incident outlasts group_wait": {func(h *harness) {
			h.tell(opened("a"), resolved("a"))
		}, []string{"0s critical disk-full firing", "0s critical disk-full firing", "40s critical disk-full ended"}},
		"resumed after a restart": {func(h *harness) {
			h.Resume([]incident.Incident{opened("a").Data, event(incident.EventOpened, "b", "", incident.Info).Data})
			pass(10 * time.Second)
			h.tell(resolved("a"))
		}, []string{"0s critical disk-full firing", "10s critical disk-full ended"}},
		"a restored update ends the earlier severity": {func(h *harness) {
			h.tell(event(incident.EventUpdated, "a", incident.Warning, incident.Critical))
			pass(50 * time.Second)
			h.tell(resolved("a"))
		}, []string{"0s warning disk-full ended", "0s critical disk-full firing", "50s critical disk-full ended"}},
		"ended although its resolution is refused": {func(h *harness) {
			h.tell(opened("a"))
			pass(50 * time.Second)
			h.answerWith(func(w http.ResponseWriter, _ *http.Request) {
				h.answerWith(status(http.StatusOK))
				w.WriteHeader(http.StatusGone)
			})
			h.tell(resolved("a"))
		}, []string{"0s critical disk-full firing", "50s critical disk-full ended", "50s critical disk-full ended"}},
		"ended when the receiver stops wanting it": {func(h *harness) {
			h.tell(pressure("a"))
			pass(50 * time.Second)
			stricter := r
			stricter.MinSeverity = incident.Critical
			h.SetReceivers([]Receiver{stricter})
		}, []string{"0s warning disk-pressure firing", "50s warning disk-pressure ended"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := simulate(t, r)
				c.play(h)
				pass(time.Hour)
				equal(t, "posted", timeline(t, h), c.want)
			})
		})
	}
}

// startAlertmanager runs a private Alertmanager that notifies webhook.
func startAlertmanager(t *testing.T, webhook string) string {
	rigtest.Need(t, "prometheus-alertmanager")
	dir := t.TempDir()
	config := filepath.Join(dir, "config.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `
route: {receiver: hook, group_by: [incident], group_wait: 1s, group_interval: 1s}
receivers: [{name: hook, webhook_configs: [{url: %q}]}]
`, webhook), 0o600))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := listener.Addr().String()
	must(t, listener.Close())
	cmd := exec.Command("prometheus-alertmanager", "--config.file="+config, "--storage.path="+dir,
		"--web.listen-address="+address, "--cluster.listen-address=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // reports the kill
	})
	return "http://" + address
}

func TestRealAlertmanager(t *testing.T) {
	people := newHarness()
	webhook := httptest.NewServer(people)
	t.Cleanup(webhook.Close)
	r := Receiver{Name: "am", Format: Alertmanager, URL: startAlertmanager(t, webhook.URL)}

	shows := func(want ...string) {
		t.Helper()
		rigtest.Eventually(t, fmt.Sprint("Alertmanager to show ", want), func() bool {
			resp, err := newClient().Get(r.URL + "/api/v2/alerts")
			if err != nil {
				return false
			}
			defer resp.Body.Close()
			var alerts []promAlert
			must(t, json.NewDecoder(resp.Body).Decode(&alerts))
			var got []string
			for _, a := range alerts {
				got = append(got, fmt.Sprint(a.Labels.Incident, " ", a.Labels.Severity, " ", a.Labels.Cause))
			}
			return slices.Equal(got, want)
		})
	}
	notifies := func(id, state string) {
		t.Helper()
		rigtest.Eventually(t, "a notice that "+id+" is "+state, func() bool {
			return slices.ContainsFunc(people.got(), func(got received) bool {
				var notice struct {
					Status string
					Alerts []promAlert
				}
				must(t, json.Unmarshal(got.body, &notice))
				a := notice.Alerts[0]
				return notice.Status == state && a.Labels.Incident == id && strings.Contains(a.Annotations.Description, "freed 21 GiB")
			})
		})
	}

	first := newHarness(r).start(t)
	first.tell(pressure("long"))
	shows("long warning disk-pressure")
	worse := event(incident.EventUpdated, "long", incident.Warning, incident.Critical)
	worse.Data.Cause = crater.CauseDiskFull
	first.tell(worse)
	shows("long critical disk-full")
	notifies("long", "firing")
	first.stop()

	restarted := newHarness(r).start(t)
	restarted.Resume([]incident.Incident{worse.Data})
	restarted.tell(resolved("long"))
	shows()
	notifies("long", "resolved")

	restarted.tell(opened("short"), resolved("short"))
	notifies("short", "firing")
	if !testing.Short() {
		notifies("short", "resolved")
		shows()
	}
}
