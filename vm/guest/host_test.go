//go:build vm

package guest

import (
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	currentDeb, releasedDeb = "/run/vm/current.deb", "/run/vm/released.deb"
	// receiverAddress is fixed, since the configuration outlasts a reboot.
	receiverAddress = "127.0.0.1:9900"
	// configuration is all that the tests set.
	configuration = "[[alert]]\nformat = \"json\"\nurl = \"http://" + receiverAddress + "\"\nmin_severity = \"info\"\n"
)

// host is the guest as a crater host.
type host struct {
	workspace *rig.Workspace
	receiver  *rig.Receiver
	// pin, if set, is the image that jobs use in place of the latest.
	pin string
}

// newHost returns a host on which the agent and the daemon run, with an empty ledger.
func newHost(t *testing.T) host {
	t.Helper()
	h := newIdleHost(t)
	startAgent(t)
	startDaemon(t)
	return h
}

// newIdleHost undoes what earlier tests left, and starts neither agent nor daemon.
func newIdleHost(t *testing.T) host {
	t.Helper()
	needGuest(t)
	rootDisk.unfill(t)
	if !rig.Exists("/usr/bin/crater-sidecar") {
		install(t, currentDeb)
	}
	sh(t, `systemctl stop crater-sidecar
		rm -rf /var/lib/crater-sidecar `+string(workspaceDisk)+`/*
		systemctl reset-failed
		systemctl start containerd docker
		docker ps --all --quiet | xargs --no-run-if-empty docker rm --force
		systemctl stop crater-agent || true
		systemctl reset-failed`)
	if len(imageIDs(t)) != 2 {
		sh(t, "docker image prune --all --force")
		anHourAgo(t, func() {
			loadImage(t, rig.AgentImage, 0)
			loadImage(t, rig.SandboxImage, 0)
		})
	}
	return currentHost(t)
}

// currentHost takes the guest as it is.
func currentHost(t *testing.T) host {
	t.Helper()
	needGuest(t)
	workspace, err := rig.NewWorkspace(string(workspaceDisk))
	rigtest.Check(t, err)
	began := sh(t, "cut -d. -f1 /proc/uptime")
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := try("sh", "-c", `df -m / `+string(workspaceDisk)+`; crater-sidecar status; crater-sidecar incidents --json; docker ps --all
				journalctl --boot --no-pager --lines 40 --output short-monotonic -u crater-sidecar
				journalctl --boot --no-pager --lines 10 --output short-monotonic -u docker -u containerd`)
			t.Logf("the test began %s s after boot, and left:\n%s", began, out)
		}
	})
	return host{workspace: workspace, receiver: startReceiver(t)}
}

func startReceiver(t *testing.T) *rig.Receiver {
	t.Helper()
	receiver := rigtest.Receiver(t)
	target, err := url.Parse(receiver.URL)
	rigtest.Check(t, err)
	listener, err := net.Listen("tcp", receiverAddress)
	rigtest.Check(t, err)
	server := &http.Server{Handler: httputil.NewSingleHostReverseProxy(target)}
	go server.Serve(listener) //nolint:errcheck // it returns only when closed
	t.Cleanup(func() { server.Close() })
	return receiver
}

// install installs a package as the manual says, which starts the daemon.
func install(t *testing.T, deb string) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll("/etc/crater-sidecar", 0o755))
	rigtest.Check(t, os.WriteFile("/etc/crater-sidecar/config.toml", []byte(configuration), 0o640))
	run(t, "dpkg", "--force-confold", "--install", deb)
	run(t, "systemctl", "is-active", "crater-sidecar")
}
