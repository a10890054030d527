package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestServiceLifeCycle(t *testing.T) {
	h := newHost(t)
	options := h.options("")
	options.Env = []string{"WATCHDOG_USEC=1000000"}
	daemon := rigtest.Daemon(t, options)
	rigtest.Eventually(t, "the watchdog to be fed", func() bool { return strings.Count(strings.Join(daemon.Notices(), " "), "WATCHDOG=1") >= 3 })
	wantText(t, run(t, daemon, "status"), "workspace", "prunes from 75% down to 65%", "memory", h.log.Name()+" ok", "hold       no job is held", "none open")
	wantText(t, run(t, daemon, "doctor"), "is running as process")
	if info, err := os.Stat(filepath.Join(daemon.StateDir, "status.sock")); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket is %v, error %v", info, err)
	}
	if _, err := rigtest.Sidecar(t, h.options("")).Run(t.Context(), "run"); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a second daemon got %v", err)
	}

	awaitReserves(t, daemon)
	rigtest.Check(t, daemon.Stop())
	if out := daemon.Output(); !slices.Contains(daemon.Notices(), "STOPPING=1") || strings.Count(out, "\n") > 2 {
		t.Errorf("a quiet run said %v and logged:\n%s", daemon.Notices(), out)
	}
	if _, err := daemon.Run(t.Context(), "status"); err == nil || !strings.Contains(err.Error(), "the daemon is not running") {
		t.Errorf("status got %v", err)
	}
	if wantText(t, run(t, daemon, "release"), "gave back reserve"); rig.Exists(h.ws.Path(".crater-sidecar")) {
		t.Error("the daemon's folder is still there")
	}
}

func TestReloadKeepsTheOldConfigurationIfTheNewIsBad(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	daemon := rigtest.Daemon(t, h.options(""))
	reload := func(config, says string) {
		t.Helper()
		before := strings.Count(daemon.Output(), says)
		rigtest.Check(t, os.WriteFile(daemon.ConfigPath, []byte(config), 0o600))
		rigtest.Check(t, daemon.Signal(syscall.SIGHUP))
		rigtest.Eventually(t, says, func() bool { return strings.Count(daemon.Output(), says) > before })
	}
	reload("[workspace]\nlow = \"90%\"\n", "keeping the old configuration")
	reload("listen = \"192.0.2.1:1\"\n[workspace]\nhigh = \"70%\"\n", "keeping the old configuration") // no address of this machine
	reload("", "reloaded")
	awaitStatus(t, daemon, "the old marks", func(s status.Status) bool { return s.Disks[0].HighPercent == 75 })
	reload("[workspace]\nhigh = \"30%\"\nlow = \"20%\"\n", "reloaded")
	h.awaitShare(t, 0.2)
}

func TestAlertOutlivesAnOutageAndAKill(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	rigtest.Check(t, h.disk.Fill())
	h.hook.SetDown(true)
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "a stored, failing alert", func(s status.Status) bool { return s.Receivers[0].Failed > 0 && s.Ledger.Backlog == 0 })
	daemon.Kill()
	h.hook.SetDown(false)
	rigtest.Check(t, daemon.Start(t.Context()))
	awaitAlert(t, h.hook, "the resolution", resolved)
	events := h.hook.Events()
	if events[0].Type != "incident.opened" || events[1].Type == "incident.opened" || events[0].Incident.ID != events[len(events)-1].Incident.ID {
		t.Errorf("got %+v", events)
	}
	if strings.Contains(daemon.Output(), h.hook.URL) {
		t.Error("the webhook's URL was logged")
	}
}

func TestFullStateDiskStopsNothing(t *testing.T) {
	h := newHost(t)
	state := rigtest.Disk(t, rig.DiskOptions{})
	h.plantCold(t)
	rigtest.Check(t, h.disk.Fill())
	rigtest.Check(t, state.Fill())
	options := h.options("")
	options.StateDir = state.Path("state")
	daemon := rigtest.Daemon(t, options)
	in := awaitAlert(t, h.hook, "the alert", func(in incident.Incident) bool { return in.FreedBytes > 0 })

	rigtest.Check(t, state.Unfill())
	awaitStatus(t, daemon, "the backlog to be written", func(s status.Status) bool { return s.Ledger.Backlog == 0 })
	awaitRecord(t, daemon, "the incident", func(stored incident.Incident) bool { return stored.ID == in.ID && len(stored.Actions) > 0 })
}

func TestDryRunStopsRemovalsWhateverElseIsWrong(t *testing.T) {
	for name, config := range map[string]string{
		"a full ledger":                  "dry_run = true\n",
		"a mistake in the file":          "dry_run = true\n[workspace]\nlow = \"90%\"\n",
		"in quotes":                      "dry-run = \"True\"\n",
		"a variable that says otherwise": "dry_run = true\n",
		"under a table":                  "[workspace]\ndry_run = true\n",
		"an address that is not ours":    "dry_run = true\nlisten = \"192.0.2.1:1\"\n",
	} {
		t.Run(name, func(t *testing.T) {
			h, state := newHost(t), rigtest.Disk(t, rig.DiskOptions{})
			options := h.options("")
			options.StateDir = state.Path("state")
			if name == "a variable that says otherwise" {
				options.Env = []string{"CRATER_SIDECAR_DRY_RUN=false"}
			}
			if name == "a full ledger" {
				rigtest.Check(t, state.Fill())
			}
			daemon := rigtest.Daemon(t, options)
			awaitReserves(t, daemon)
			reload := func(config string, dryRun bool) {
				rigtest.Check(t, os.WriteFile(daemon.ConfigPath, []byte(config), 0o600))
				rigtest.Check(t, daemon.Signal(syscall.SIGHUP))
				rigtest.Eventually(t, "the reload", func() bool { return strings.Contains(daemon.Output(), fmt.Sprint(`changed" dry_run=`, dryRun)) })
				rigtest.Check(t, os.WriteFile(daemon.ConfigPath, nil, 0o600)) // status refuses a bad file
			}

			reload(config, true)
			cold := h.plantCold(t)
			rigtest.Check(t, h.disk.FillTo(0.9))
			awaitStatus(t, daemon, "a planned prune", func(s status.Status) bool { return s.LastPrune != nil && s.LastPrune.DryRun })
			if !allPresent(cold) {
				t.Error("an entry was removed")
			}

			reload("", false)
			h.awaitShare(t, lowMark)
		})
	}
}
