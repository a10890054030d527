package systemd_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

const (
	configPath = config.DefaultPath
	stateDir   = "/var/lib/crater-sidecar"
	workspace  = "/var/lib/crater-agent-workspace"
	reserve    = workspace + "/.crater-sidecar/reserve"
	dropIn     = "/etc/systemd/system/crater-sidecar.service.d/test.conf"
)

// buildPackages makes two versions for this machine's architecture, once. Their
// folder goes when the process ends.
var buildPackages = sync.OnceValues(func() (*rig.Scratch, error) {
	dist, err := rig.NewScratch()
	if err != nil {
		return nil, err
	}
	for _, version := range []string{"0.3.0", "0.3.1"} {
		cmd := exec.Command("package/build.sh", dist.Dir)
		cmd.Env = append(os.Environ(), "VERSION="+version, "ARCHES="+runtime.GOARCH)
		if out, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build the package: %w\n%s", err, out)
		}
		if err := os.Rename(dist.Path("SHA256SUMS"), dist.Path("SHA256SUMS-"+version)); err != nil {
			return nil, err
		}
	}
	return dist, nil
})

// bootWithPackages boots a machine that has the packages in /dist.
func bootWithPackages(t *testing.T, binds ...string) *machine {
	dist, err := buildPackages()
	rigtest.Check(t, err)
	return boot(t, append(binds, dist.Dir+":/dist")...)
}

func (m *machine) install(version string) {
	m.t.Helper()
	m.sh("dpkg --force-confold --install /dist/crater-sidecar_" + version + "_" + runtime.GOARCH + ".deb")
	m.want("systemctl is-active crater-sidecar", "active")
}

// documented returns the first code block of the manual that contains the given text.
func documented(t *testing.T, text string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/deploying.md")
	rigtest.Check(t, err)
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], text) {
			return strings.ReplaceAll(block[1], "amd64", runtime.GOARCH)
		}
	}
	t.Fatalf("the manual shows no command with %q", text)
	return ""
}

// receiver returns a receiver that the machine reaches by HTTPS, at the address
// in the service's credential "hook".
func (m *machine) receiver() *rig.Receiver {
	r := rigtest.Receiver(m.t)
	target, err := url.Parse(r.URL)
	rigtest.Check(m.t, err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	front.Listener.Close()
	front.Listener = m.listen()
	front.StartTLS()
	m.t.Cleanup(front.Close)
	m.write("/etc/ssl/certs/ca-certificates.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	m.write("/root/hook", front.URL)
	m.write(dropIn, "[Service]\nLoadCredential=hook:/root/hook\n")
	return r
}

func (m *machine) mainPID() string {
	m.t.Helper()
	return m.sh("systemctl show --value --property=MainPID crater-sidecar")
}

// await waits for a status that match accepts.
func (m *machine) await(what string, match func(status.Status) bool) {
	m.t.Helper()
	var out string
	found := false
	defer func() {
		if !found {
			m.t.Logf("the last status: %s", out)
		}
	}()
	rigtest.Eventually(m.t, what, func() bool {
		var status status.Status
		out, _ = m.try("crater-sidecar status --json") // an error is not JSON
		found = json.Unmarshal([]byte(out), &status) == nil && status.PID != 0 && match(status)
		return found
	})
}

// until waits for a script to succeed.
func (m *machine) until(what, script string) {
	m.t.Helper()
	rigtest.Eventually(m.t, what, func() bool { return m.ok(script) })
}

func (m *machine) awaitJournal(text string) {
	m.t.Helper()
	m.until("the journal to say "+text, "journalctl --unit=crater-sidecar | grep -qF '"+text+"'")
}

func TestPackageLifeCycle(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	m := bootWithPackages(t, ws.Dir+":"+workspace)

	t.Log("a plain install needs no configuration and no Docker")
	m.install("0.3.0")
	m.want("systemctl is-enabled crater-sidecar", "enabled")
	m.want("stat -c '%a %U:%G' "+configPath+" /run/crater-sidecar /run/crater-sidecar/status.sock", "640 root:root\n750 root:root\n660 root:root")
	m.want("systemd-analyze verify crater-sidecar.service", "")
	m.sh(`cd /usr/share; for f in crater-sidecar/rules.yml crater-sidecar/dashboard.json crater-sidecar/notices.txt doc/crater-sidecar/docs/deploying.md \
		bash-completion/completions/crater-sidecar zsh/vendor-completions/_crater-sidecar fish/vendor_completions.d/crater-sidecar.fish
		do test -s $f; done`)
	report := m.sh("systemd-analyze security --threshold=40 crater-sidecar")
	t.Log(report[strings.LastIndex(report, "Overall"):])
	m.until("the reserve", "test -s "+reserve)

	t.Log("an upgrade restarts it, and keeps the configuration and the ledger")
	m.sh("sed -i '1i host = \"edited\"' " + configPath)
	rigtest.Check(t, disk.FillTo(0.85))
	m.until("an incident in the ledger", "crater-sidecar incidents --json | grep -q disk-pressure")
	rigtest.Check(t, disk.Unfill())
	m.install("0.3.1")
	m.await("the new version", func(s status.Status) bool { return s.Version == "0.3.1" && s.Host == "edited" })
	m.sh("crater-sidecar incidents --json | grep -q disk-pressure")

	t.Log("a stop is clean")
	m.until("the reserve", "test -s "+reserve)
	m.sh("systemctl stop crater-sidecar")
	m.want("systemctl show --value --property=Result,ExecMainStatus crater-sidecar", "success\n0")
	m.sh("systemctl start crater-sidecar")

	t.Log("removal gives back the reserve, and keeps the rest for another install")
	m.sh("dpkg --remove crater-sidecar")
	m.sh("test ! -e " + reserve + "; test ! -e /usr/bin/crater-sidecar; test -s " + configPath + "; ls " + stateDir + "/*")
	m.want("systemctl show --value --property=ActiveState crater-sidecar", "inactive")
	m.install("0.3.1")
	m.want("systemctl is-enabled crater-sidecar", "enabled")

	t.Log("a bad configuration blocks neither an install nor a purge")
	m.until("the reserve", "test -s "+reserve)
	m.write(configPath, "nonsense")
	if out := m.sh("dpkg --install /dist/crater-sidecar_0.3.1_*.deb"); !strings.Contains(out, "did not start") {
		t.Errorf("the install hides that the daemon did not start:\n%s", out)
	}
	m.sh("dpkg --purge crater-sidecar")
	m.want("find /etc /var/lib /usr/bin /usr/lib/systemd/system /usr/share/doc -maxdepth 5 -name '*crater-sidecar*'", "")
}

func TestFirstWeekAsDocumented(t *testing.T) {
	needMachine(t)
	t.Parallel()
	disk := rigtest.Disk(t, rig.DiskOptions{})
	ws := rigtest.Workspace(t, disk)
	old := plantOld(t, ws)
	rigtest.Check(t, disk.FillTo(0.85))
	m := bootWithPackages(t, ws.Dir+":"+workspace)

	m.sh("cd /dist\n" + documented(t, "apt-get install"))
	m.await("a planned prune", func(s status.Status) bool { return s.DryRun && s.LastPrune != nil && s.LastPrune.Removed() > 0 })
	m.sh("test -s " + configPath + ".dpkg-dist")
	for command := range strings.Lines(documented(t, "doctor")) {
		if out := m.sh("CRATER_SIDECAR_DOCKER_HOST=none CRATER_SIDECAR_CONTAINERD=none " + command); !strings.Contains(out, "workspace") {
			t.Errorf("%s says nothing of the workspace:\n%s", command, out)
		}
	}
	if !rig.Exists(old.Dir) || m.ok("test -e "+reserve) {
		t.Fatal("a dry run changed the workspace")
	}
	m.sh(documented(t, "systemctl reload"))
	rigtest.Eventually(t, "a real prune", func() bool { return !rig.Exists(old.Dir) })
}
