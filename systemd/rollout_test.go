package systemd_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

const (
	parameters  = "/run/cloud/crater-sidecar"
	bucket      = "/run/cloud/example-releases/crater-sidecar"
	fleetConfig = "dry_run = true\nlisten = \"127.0.0.1:9812\"\n[docker]\nhost = \"none\"\ncontainerd = \"none\"\n"
)

// fakeAWS keeps a bucket and a parameter store in /run/cloud.
const fakeAWS = `#!/bin/bash
set -eu
[[ -e /run/cloud/hang ]] && exec sleep infinity
[[ -z ${INVOCATION_ID:-} ]] || grep -qx identity "$AWS_WEB_IDENTITY_TOKEN_FILE"
command="$1 $2" paths=()
shift 2
while (($#)); do
	case $1 in
	--name) name=/run/cloud$2; shift ;;
	--value) value=$2; shift ;;
	--type) type=$2; shift ;;
	--query | --output) shift ;;
	--overwrite | --with-decryption | --only-show-errors) ;;
	*) paths+=("${1/s3:\///run/cloud}") ;;
	esac
	shift
done
case $command in
"s3 cp") cp "${paths[@]}" ;;
"ssm get-parameter")
	[[ -e $name ]] || { echo "An error occurred (ParameterNotFound): ${name##*/}: No such file" >&2; exit 254; }
	cat "$name"; echo ;;
"ssm put-parameter")
	[[ $(cat "$name.type" 2>/dev/null || echo "$type") == "$type" ]] || { echo "An error occurred (HierarchyTypeMismatchException)" >&2; exit 254; }
	echo "$type" >"$name.type"
	if [[ $value == file://* ]]; then cat "${value#file://}"; else printf %s "$value"; fi >"$name" ;;
*) exit 2 ;;
esac
`

// fakeCurl gives the VM's identity, and connects to nothing.
const fakeCurl = `#!/bin/sh
while [ "$1" != --output ]; do shift; done
echo identity >"$2"
`

// bootInFleet boots a VM whose cloud has been set up as the manual says. The
// operator works in /run/operator, which a full root disk does not affect.
func bootInFleet(t *testing.T, config string, binds ...string) *machine {
	rigtest.Need(t, "jq")
	m := bootWithPackages(t, binds...)
	m.installScript("aws", fakeAWS)
	m.installScript("curl", fakeCurl)
	m.write("/root/config.toml", config)
	m.sh("mkdir -p /run/operator/dist " + parameters + "/secrets " + bucket + `
		cd /run/operator; cp /root/config.toml .; echo http://127.0.0.1:1/hush >chat-url`)
	m.publish("0.3.0")
	// The operator has the program, and the VM does not yet.
	m.operate("mkdir bin; ln -s /dist/crater-sidecar_0.3.0_linux_*64 bin/crater-sidecar; PATH=$PWD/bin:$PATH\n" + documented(t, "/secrets/"))
	return m
}

// installScript puts a program first on every PATH in the machine.
func (m *machine) installScript(name, text string) {
	m.t.Helper()
	m.write("/root/script", text)
	m.sh("install -D /root/script /usr/local/sbin/" + name)
}

const localPath = "export PATH=/usr/local/sbin:$PATH\n"

func (m *machine) operate(script string) {
	m.t.Helper()
	m.sh(localPath + "cd /run/operator\n" + script)
}

func (m *machine) publish(version string) {
	m.t.Helper()
	m.operate("ln -sf /dist/*.deb dist; cp /dist/SHA256SUMS-" + version + " dist/SHA256SUMS\n" +
		strings.ReplaceAll(documented(m.t, "/release --value"), "0.3.0", version))
}

// agentScript has the agent's output say what its command line does not.
const agentScript = "echo build output | tr a-z A-Z; echo build output | tr a-z A-Z >&2; exec sleep infinity"

// startUp runs the manual's lines in a strict startup script, and demands that
// the agent's line after them runs soon. edits are pairs of old and new text.
func (m *machine) startUp(edits ...string) {
	m.t.Helper()
	lines := documented(m.t, "systemd-run")
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(lines, edits[i]) {
			m.t.Fatalf("the startup lines lack %q", edits[i])
		}
	}
	m.write("/root/startup", "set -euo pipefail\n"+strings.NewReplacer(edits...).Replace(lines)+
		"systemd-run --unit=crater-agent "+strings.TrimSpace(documented(m.t, "StandardOutput=null"))+" sh -c '"+agentScript+"'\n")
	m.sh("systemctl stop crater-agent || true")
	began := time.Now()
	m.sh(localPath + "bash /root/startup")
	if took := time.Since(began); took > 15*time.Second {
		m.t.Errorf("the agent waited for %v", took)
	}
	m.want("systemctl is-active crater-agent", "active")
}

// forgetTimer leaves systemd as it is on a new VM.
func (m *machine) forgetTimer() {
	m.t.Helper()
	m.sh("systemctl stop crater-sidecar-sync.timer crater-sidecar-sync.service; systemctl reset-failed")
}

// awaitFailedSync waits for a run that the timer began to fail, saying the given text.
func (m *machine) awaitFailedSync(text string) {
	m.t.Helper()
	m.until("the sync to fail with "+text, `systemctl is-failed crater-sidecar-sync
		journalctl --since=@$(stat -c %Y /root/startup) | grep -qF '`+text+"'")
}

// sync makes a whole run now. A start would otherwise join one that is under way.
func (m *machine) sync() (succeeded bool) {
	m.t.Helper()
	m.until("the sync to be idle", "systemctl show --value --property=ActiveState crater-sidecar-sync | grep -qxE 'inactive|failed'")
	return m.ok("systemctl reset-failed; systemctl start crater-sidecar-sync")
}

func (m *machine) mustSync() {
	m.t.Helper()
	if !m.sync() {
		m.t.Fatal("the sync failed")
	}
}

func TestStartupLinesAreNoTerraformTemplate(t *testing.T) {
	if lines := documented(t, "systemd-run"); strings.Contains(lines, "${") || strings.Contains(lines, "%{") {
		t.Error("templatefile would expand part of the startup lines")
	}
}

func TestAgentStartsWhateverFails(t *testing.T) {
	needMachine(t)
	t.Parallel()
	m := bootInFleet(t, fleetConfig+"[[alert]]\nurl_file = \"chat-url\"\n")
	m.sh("cp -a /run/cloud /run/sound-cloud")
	const restore = "rm -r /run/cloud; cp -a /run/sound-cloud /run/cloud; rm -f /usr/local/sbin/dpkg /usr/local/sbin/systemd-run"

	for _, c := range []struct {
		name, fault, journal string
		edits                []string
	}{
		{name: "a missing package", fault: "rm " + bucket + "/*", journal: "cannot stat"},
		{name: "a wrong checksum", fault: "cp /dist/*0.3.1*.deb " + bucket + "/*", journal: "did NOT match"},
		{name: "no checksum", fault: "sed -i 's/^[0-9a-f]*/none/' " + parameters + "/release", journal: "no properly formatted"},
		{name: "a missing configuration", fault: "rm " + parameters + "/config", journal: "config: No such file"},
		{name: "a bad configuration", fault: "echo 'dry_rum = true' >" + parameters + "/config", journal: "config.toml:1: unknown key"},
		{name: "a cloud that hangs", fault: "touch /run/cloud/hang", journal: "timed out", edits: []string{"TimeoutStartSec=10min", "TimeoutStartSec=1s"}},
		{name: "a dpkg that fails", fault: "ln -s /usr/bin/false /usr/local/sbin/dpkg", journal: "the package was not installed"},
	} {
		t.Log(c.name)
		m.sh(c.fault)
		m.startUp(c.edits...)
		m.awaitFailedSync(c.journal)
		m.sh("test ! -e /usr/bin/crater-sidecar")
		m.forgetTimer()
		m.sh(restore)
	}

	t.Log("a systemd that refuses the timer, or hangs")
	for _, fault := range []string{"exit 1", "exec sleep infinity"} {
		m.installScript("systemd-run", "#!/bin/sh\ncase $* in *sync*) "+fault+";; esac\nexec /usr/bin/systemd-run \"$@\"\n")
		m.startUp("--kill-after=5 20", "--kill-after=5 2")
	}
	m.sh(restore)

	t.Log("a missing secret blocks no install, and the timer fetches it when it comes")
	m.sh("rm -r /etc/crater-sidecar " + parameters + "/secrets/chat-url")
	m.startUp("--on-unit-inactive=5min", "--on-unit-inactive=3s")
	m.awaitFailedSync("the secret chat-url was not updated")
	m.sh("test -x /usr/bin/crater-sidecar; cp /run/sound-cloud/crater-sidecar/secrets/chat-url " + parameters + "/secrets")
	m.until("the secret", "test -s /etc/crater-sidecar/chat-url")
	m.await("the receiver", func(s status.Status) bool { return s.DryRun && len(s.Receivers) == 1 })
	m.want("stat -c %a /etc/crater-sidecar/chat-url "+configPath, "600\n640")
	if journal := m.sh("journalctl"); strings.Contains(journal, "hush") {
		t.Errorf("a secret is in the journal:\n%s", journal)
	}
}

func TestFleetChangesWithoutItsStartupScript(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	old := plantOld(t, ws)
	rigtest.Check(t, disk.FillTo(0.85))
	m := bootInFleet(t, fleetConfig, ws.Dir+":"+workspace)
	m.startUp()
	m.await("a planned prune", func(s status.Status) bool { return s.DryRun && s.LastPrune != nil })
	const agentPID = "systemctl show --value --property=MainPID crater-agent"
	firstAgent := m.sh(agentPID)

	t.Log("a run that finds nothing new, or something bad, leaves the daemon alone")
	m.mustSync()
	pid := m.mainPID()
	m.sh(documented(t, "systemctl start crater-sidecar-sync"))
	for _, name := range []string{"config", "release"} {
		m.sh("cd " + parameters + "; mv " + name + " saved; echo 'not valid' >" + name)
		if m.sync() {
			t.Errorf("a bad %s is not reported", name)
		}
		m.sh("cd " + parameters + "; mv saved " + name)
	}
	m.mustSync()
	m.want("systemctl show --value --property=MainPID crater-sidecar", pid)

	t.Log("a paused VM takes no upgrade")
	m.sh(documented(t, "touch /run/"))
	m.publish("0.3.1")
	m.mustSync()
	m.want("systemctl show --value --property=MainPID crater-sidecar; rm /run/crater-sidecar-sync.pause", pid)

	t.Log("an upgrade, and back")
	for _, version := range []string{"0.3.1", "0.3.0"} {
		m.publish(version)
		m.mustSync()
		m.await("release "+version, func(s status.Status) bool { return s.Version == version && s.DryRun })
	}
	if !rig.Exists(old.Dir) {
		t.Fatal("the daemon left dry-run by itself")
	}

	t.Log("it leaves dry-run, and returns, by a reload")
	pid = m.mainPID()
	leave := documented(t, "/^dry_run/d' config.toml")
	m.operate(leave)
	m.mustSync()
	rigtest.Eventually(t, "a real prune", func() bool { return !rig.Exists(old.Dir) })
	m.operate("cp /root/config.toml .; cp config.toml " + parameters + "/config")
	m.mustSync()
	m.await("dry-run", func(s status.Status) bool { return s.DryRun })
	m.want("systemctl show --value --property=MainPID crater-sidecar", pid)

	t.Log("it leaves dry-run with its boot disk full and its ledger unwritable")
	m.sh("systemctl stop crater-sidecar; rm -r " + stateDir)
	rigtest.Check(t, m.disk.Fill())
	m.sh("systemctl start crater-sidecar")
	m.await("a ledger that cannot be written", func(s status.Status) bool { return s.Ledger.Error != "" })
	pid = m.mainPID()
	m.operate(leave)
	m.mustSync()
	m.await("the end of dry-run", func(s status.Status) bool { return !s.DryRun })

	t.Log("it goes back to dry-run too, and neither change restarts it")
	m.operate("sed -i '1i dry_run = true' config.toml\n" + strings.Replace(leave, "/^dry_run/d", "", 1))
	m.mustSync()
	m.await("dry-run", func(s status.Status) bool { return s.DryRun && s.Ledger.Error != "" })
	m.want("systemctl show --value --property=MainPID crater-sidecar", pid)
	m.want(agentPID, firstAgent)

	t.Log("none of the agent's output has reached the journal")
	if strings.Contains(m.sh("journalctl"), "BUILD OUTPUT") {
		t.Error("it has")
	}

	t.Log("the folder in which records wait for the ledger outlives a stop")
	m.sh("systemctl stop crater-sidecar; test -d /run/crater-sidecar")
}

func TestAShareOfTheHostsGetsACanaryFirst(t *testing.T) {
	needMachine(t)
	t.Parallel()
	m := bootInFleet(t, fleetConfig)
	m.startUp()
	has := func(version string, dryRun bool) {
		t.Helper()
		m.await(fmt.Sprintf("release %s, with dry_run %t", version, dryRun), func(s status.Status) bool { return s.Version == version && s.DryRun == dryRun })
	}
	has("0.3.0", true)
	m.want("stat -c %a /run/crater-sidecar/identity.jwt; cat /run/crater-sidecar/identity.jwt", "600\nidentity")
	number, err := strconv.Atoi(m.sh("echo $(($(uname -n | cksum | cut -d ' ' -f 1) % 100))"))
	rigtest.Check(t, err)
	share := func(percent int) {
		m.operate("ln -sf /dist/*.deb dist; cp /dist/SHA256SUMS-0.3.1 dist/SHA256SUMS; sed /^dry_run/d config.toml >canary.toml\n" +
			strings.Replace(documented(t, "--name /crater-sidecar/canary-config"), "percent: 10", fmt.Sprint("percent: ", percent), 1))
		m.mustSync()
	}

	t.Log("it is just outside the share, and then just inside")
	share(number)
	has("0.3.0", true)
	share(number + 1)
	has("0.3.1", false)

	t.Log("a canary that is not valid changes nothing")
	pid := m.mainPID()
	for _, text := range []string{"10%", `{"percnt": 100}`, `{"percent": 100, "package": "s3://example-releases/none", "sha256": "0"}`} {
		m.sh("echo '" + text + "' >" + parameters + "/canary")
		if m.sync() {
			t.Errorf("%s is not reported", text)
		}
	}
	m.want("systemctl show --value --property=MainPID crater-sidecar", pid)

	t.Log("a configuration alone, and then the end of the canary")
	m.sh(`echo '{"percent": 100, "config": "canary-config"}' >` + parameters + "/canary")
	m.mustSync()
	has("0.3.0", false)

	t.Log("a VM with no daemon gets the fleet's configuration in place of a canary's that is missing")
	m.sh(`dpkg --remove crater-sidecar; echo '{"percent": 100, "config": "typo"}' >` + parameters + "/canary")
	if m.sync() {
		t.Error("the missing parameter is not reported")
	}
	has("0.3.0", true)
	m.operate(documented(t, "/crater-sidecar/canary --value off"))
	m.mustSync()
	has("0.3.0", true)

	if m.ok(localPath + "aws ssm put-parameter --overwrite --type String --name /crater-sidecar/push --value off") {
		t.Error("the stand-in lets a parameter change its type")
	}
}

func TestMetricsLeaveWithNoPublicPort(t *testing.T) {
	needMachine(t)
	rigtest.Need(t, "prometheus", "promtool")
	t.Parallel()
	program, err := exec.LookPath("prometheus")
	rigtest.Check(t, err)
	m := bootInFleet(t, fleetConfig, program+":/mnt/prometheus")
	var writes atomic.Int64
	receiver := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "example-password" {
			writes.Add(1)
		}
	}))
	receiver.Listener.Close()
	receiver.Listener = m.listen()
	receiver.Start()
	t.Cleanup(receiver.Close)
	m.write("/root/push.yml", strings.NewReplacer("https://metrics.example.org", receiver.URL, "30s", "1s").Replace(documented(t, "remote_write")))
	m.operate("cp /root/push.yml .\n" + documented(t, "file://push.yml"))

	t.Log("when apt fails, the agent and the daemon run all the same")
	m.sh("rm -f /usr/bin/prometheus; ln -s /usr/bin/false /usr/local/sbin/apt-get")
	m.startUp()
	m.awaitFailedSync("the pushing of metrics was not updated")
	m.want("systemctl is-active crater-sidecar; rm /usr/local/sbin/apt-get", "active")

	m.installScript("apt-get", `#!/bin/sh
		[ "$1" = install ] || exit 0
		ln -sf /mnt/prometheus /usr/bin/prometheus
		echo prometheus:x:900:900::/:/bin/false >>/etc/passwd
		echo prometheus:x:900: >>/etc/group`)
	m.mustSync()
	rigtest.Eventually(t, "a remote write", func() bool { return writes.Load() > 0 })
	m.sh(`grep -qF "instance: \"$(uname -n)\"" /etc/crater-sidecar/push.yml`)
	m.want("stat -c %a /etc/crater-sidecar/push.yml; readlink /etc/systemd/system/prometheus.service", "600\n/dev/null")
	// Every socket that listens (state 0A) is on 127.0.0.1.
	m.want(`cat /proc/net/tcp* | grep ' 0A ' | tr -s ' ' | cut -d ' ' -f 3 | cut -d : -f 1 | sort -u`, "0100007F")

	m.sh("echo off >" + parameters + "/push")
	m.mustSync()
	m.want("systemctl show --value --property=ActiveState crater-sidecar-push", "inactive")
}

func TestDocumentedFlagsRotateTheAgentsLog(t *testing.T) {
	t.Parallel()
	engine := rigtest.Engine(t, rig.EngineOptions{Dir: rigtest.Disk(t, rig.DiskOptions{}).Dir})
	rigtest.Agent(t, engine, rig.AgentOptions{Flags: strings.Fields(documented(t, "max-file=3\n"))})
	report, _ := rigtest.Sidecar(t, rig.SidecarOptions{Engine: engine}).Command(t.Context(), "doctor").Output() // it has no workspace
	if !strings.Contains(string(report), "it is bounded") {
		t.Errorf("doctor says:\n%s", report)
	}
}
