package systemd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

const hookTable = "[[alert]]\nurl_file = \"hook\"\n"

// plantOld adds a git dependency that a prune may remove.
func plantOld(t *testing.T, ws *rig.Workspace) rig.Planted {
	return rigtest.Plant(t, ws.PlantGit, rig.Plant{Name: "old", Size: 30 * rig.MiB, Age: 48 * time.Hour})
}

func freed(area string) func(rig.Event) bool {
	return func(e rig.Event) bool {
		return e.Incident.Cause == "disk-full" && e.Incident.Area == area && e.Incident.Verdict == "confirmed" && e.Incident.FreedBytes > 0
	}
}

func TestWorkspaceUnderHardening(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	old := plantOld(t, ws)
	m := bootWithPackages(t, ws.Dir+":/mnt/later")
	hook := m.receiver()
	const config = "logs = [\"journal:agent.service\"]\n[docker]\nhost = \"none\"\ncontainerd = \"none\"\n" + hookTable
	m.write(configPath, config)
	// Unlike a VM, nspawn hides the kernel's log, and fakes a boot ID that a service
	// with its own /proc does not see. journalctl would follow the wrong boot.
	m.sh("mknod /dev/kmsg c 1 11; umount /proc/sys/kernel/random/boot_id; systemctl restart systemd-journald")
	m.sh("mkdir " + workspace + "; chown -R 1000:1000 /mnt/later; chmod 700 /mnt/later/cargo-home")
	m.install("0.3.0")

	t.Log("it starts with its own disk full and no state folder")
	m.sh("systemctl stop crater-sidecar; rm -r " + stateDir)
	rigtest.Check(t, m.disk.Fill())
	if m.ok("mkdir /tmp/room || mkdir " + stateDir) {
		t.Fatal("the root disk is not full")
	}
	m.sh("systemctl start crater-sidecar")
	m.await("a ledger that cannot be written", func(s status.Status) bool { return s.Ledger.Error != "" && s.WorkspaceProblem != "" })

	t.Log("it prunes another user's full disk that is mounted later, and alerts by HTTPS")
	rigtest.Check(t, disk.Fill())
	m.sh("mount --bind /mnt/later " + workspace)
	rigtest.Event(t, hook, "word of the workspace's rescue", freed("workspace"))
	rigtest.Eventually(t, "the old checkout to go", func() bool { return !rig.Exists(old.Dir) })
	m.want("stat -c %u "+workspace+"/cargo-home/.package-cache", "1000")
	rigtest.Check(t, m.disk.Unfill())
	m.until("the backlog to reach the ledger", "crater-sidecar incidents --json | grep -q disk-full")

	t.Log("it reads the journal and the kernel's log")
	line := rig.StreamLine(time.Now(), "INFO", "crater::runner::worker", "worker-3 processing crate serde-1.0.0")
	m.write("/root/line", strings.TrimSpace(line)+"\n")
	m.sh("systemd-run --unit=agent sh -c 'cat /root/line; exec sleep infinity'")
	m.await("the agent's worker", func(s status.Status) bool { return len(s.Workers) == 1 && s.Workers[0].Crate == "serde-1.0.0" })
	m.sh("ls -l /proc/" + m.mainPID() + "/fd | grep -q /dev/kmsg")

	t.Log("it runs ahead of builds, as the drill has it")
	m.want("cut -d' ' -f19 /proc/"+m.mainPID()+"/stat", rig.UnitNice)

	t.Log("it holds a fetch while the disk cannot be freed")
	rigtest.Eventually(t, "a disk that is full with nothing left to free", func() bool {
		rigtest.Check(t, disk.Fill())
		return m.ok("test ! -e "+reserve) && !rig.Exists(old.Store) &&
			m.ok("! ls "+workspace+"/.crater-sidecar/trash/*") && rigtest.Usage(t, disk).Free == 0
	})
	m.await("the hold", func(s status.Status) bool { return s.Hold.On })
	m.sh("systemd-run --unit=fetch --remain-after-exit setpriv --reuid=1000 flock " + workspace + "/cargo-home/.package-cache true")
	m.await("the fetch to wait", func(s status.Status) bool { return s.Hold.On && s.Hold.Waiting == 1 })
	rigtest.Check(t, disk.Unfill())
	m.until("the fetch to go on", "systemctl show --property=SubState fetch | grep -qx SubState=exited")

	t.Log("a bad configuration is refused, and a good one taken, by the same process")
	pid := m.mainPID()
	m.write(configPath, "hots = \"renamed\"\n"+config)
	if m.ok("systemctl reload crater-sidecar") {
		t.Error("a reload of a bad file reports success")
	}
	m.awaitJournal("config.toml:1: unknown key")
	m.sh("kill -HUP " + pid)
	m.until("an error in the journal", "journalctl --unit=crater-sidecar --priority=err | grep -q 'keeping the old configuration'")
	m.write(configPath, "host = \"renamed\"\n"+config)
	m.sh("systemctl reload crater-sidecar")
	m.await("the new name", func(s status.Status) bool { return s.Host == "renamed" && fmt.Sprint(s.PID) == pid })
	if journal := m.sh("journalctl --unit=crater-sidecar"); strings.Contains(journal, "not permitted") || strings.Contains(journal, "permission denied") {
		t.Errorf("the hardening refused something:\n%s", journal)
	}
}

func TestCommandsFindTheServicesCredential(t *testing.T) {
	needMachine(t)
	t.Parallel()
	m := bootWithPackages(t)
	m.install("0.3.0")
	receiver := m.receiver()
	m.write(configPath, "[[alert]]\nurl_file = \"hook\"\n")
	m.sh("systemctl daemon-reload && systemctl restart crater-sidecar && systemctl reload crater-sidecar")
	report, _ := m.try("crater-sidecar doctor --test-alert") // this machine has other faults
	if _, ok := receiver.Find(func(e rig.Event) bool { return e.Incident.Cause == "test" }); !ok {
		t.Errorf("no test alert came:\n%s", report)
	}
	if journal := m.sh("journalctl --unit=crater-sidecar"); strings.Contains(journal, "/hook") {
		t.Errorf("the reload missed the credential:\n%s", journal)
	}
}

func TestRestarts(t *testing.T) {
	needMachine(t)
	t.Parallel()
	m := bootWithPackages(t)
	m.install("0.3.0")
	replace := func(signal string) {
		t.Helper()
		pid := m.mainPID()
		m.sh("kill -" + signal + " " + pid)
		m.until("a new daemon after SIG"+signal, "sleep 0.5; systemctl is-active crater-sidecar; "+
			"systemctl show --value --property=MainPID crater-sidecar | grep -qvxE '0|"+pid+"'")
	}
	replace("STOP")
	m.awaitJournal("Watchdog timeout")
	m.awaitJournal("goroutine ")
	replace("KILL")
	m.want("systemctl show --value --property=NRestarts crater-sidecar", "2")
	m.want("systemctl show --value --property=StartLimitIntervalUSec crater-sidecar", "0")
}

func TestDockerUnderHardening(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 160 * rig.MiB})
	engine := rigtest.Engine(t, rig.EngineOptions{Dir: disk.Dir})
	old := rigtest.Pull(t, engine, rig.SandboxImage, 50*rig.MiB)
	current := rigtest.Pull(t, engine, rig.SandboxImage, 0)
	m := bootWithPackages(t, disk.Dir, strings.TrimPrefix(engine.Host, "unix://")+":/mnt/docker.sock", engine.Containerd+":/mnt/containerd.sock",
		engine.Containerd) // where a newer engine says that its containerd is
	hook := m.receiver()
	m.write(configPath, "logs = []\n[docker]\nmin_age = \"0s\"\n"+hookTable)
	m.install("0.3.0")

	t.Log("the engines appear after the daemon")
	m.sh("mkdir /run/containerd; ln -s /mnt/docker.sock /run; ln -s /mnt/containerd.sock /run/containerd")
	m.await("both engines and a reserve", func(s status.Status) bool {
		return !slices.ContainsFunc(s.Engines, func(e status.EngineStatus) bool { return e.State != "ok" }) &&
			slices.ContainsFunc(s.Disks, func(d status.DiskStatus) bool { return d.ReserveBytes > 0 })
	})

	// The daemon is paused, or it would prune before the disk is full.
	pid := m.mainPID()
	m.sh("kill -STOP " + pid)
	rigtest.Check(t, disk.Fill())
	m.sh("kill -CONT " + pid)
	rigtest.Event(t, hook, "word of the rescue of Docker's disk", freed("docker"))
	rigtest.Eventually(t, "the old image to go", func() bool { return !engine.HasImage(t.Context(), old.ID) })
	if !engine.HasImage(t.Context(), current.ID) {
		t.Error("the current sandbox image is gone")
	}

	rigtest.Check(t, disk.Unfill())
	kept := filepath.Join(engine.DockerRoot, ".crater-sidecar/reserve")
	rigtest.Eventually(t, "a new reserve", func() bool { return rig.Exists(kept) })
	m.sh("dpkg --remove crater-sidecar")
	if rig.Exists(kept) {
		t.Error("removal left Docker's reserve")
	}
}

// The command also shows what any code can and cannot do inside the hardening.
func TestStuckCommandTurnsTheHostOff(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	rigtest.Check(t, disk.FillTo(0.85))
	m := bootWithPackages(t, ws.Dir+":/home/crater/workspace")
	m.sh("systemd-run --unit=other --service-type=exec --setenv=MARK=seen setpriv --reuid=1000 sleep infinity")
	m.write("/root/last-words", `
		other=/proc/$(systemctl show --value --property=MainPID other)
		for check in "grep -q MARK=seen $other/environ" "ls $other/root/ $other/cwd/ $other/fd/" "cat $other/mountinfo" \
			"cat /proc/locks /proc/vmstat" "touch /home/crater/workspace/new" "! touch /etc/new" "! touch /usr/new"; do
			eval "$check" >/dev/null || echo "failed: $check"
		done >/root/report
		echo end >>/root/report
		exec systemctl poweroff`)
	m.write(configPath, "[workspace]\npath = \"/home/crater/workspace\"\n[stuck]\ncommand = [\"sh\", \"/root/last-words\"]\nafter = \"1s\"\n")
	m.install("0.3.0")
	rigtest.Eventually(t, "the machine to turn off", m.isOff)
	report, err := os.ReadFile(m.path("root/report"))
	if rigtest.Check(t, err); string(report) != "end\n" {
		t.Errorf("inside the hardening:\n%s", report)
	}
}
