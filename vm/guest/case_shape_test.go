//go:build vm

package guest

import (
	"strings"
	"testing"
)

func TestTheGuestIsShapedLikeProduction(t *testing.T) {
	newHost(t)
	t.Log(sh(t, "uname -sr; systemctl --version | head -n 1; dockerd --version; containerd --version; runc --version | head -n 1"))
	wantText(t, sh(t, "cat /proc/1/comm"), "systemd")
	wantText(t, run(t, "docker", "info", "--format", "cgroup {{.CgroupVersion}} {{.CgroupDriver}} {{.DriverStatus}}"), "cgroup 2 systemd", "io.containerd.snapshotter.v1")
	wantText(t, sh(t, "cat /proc/$(systemctl show --value --property MainPID crater-sidecar)/status"), "NoNewPrivs:\t1", "Seccomp:\t2")
	if locked := sh(t, "grep VmLck /proc/$(systemctl show --value --property MainPID crater-sidecar)/status"); strings.HasSuffix(locked, " 0 kB") {
		t.Errorf("the daemon's code is not locked in memory: %s", locked)
	}
	doctor := run(t, "crater-sidecar", "doctor")
	t.Log(doctor)
	wantText(t, doctor, "/var/lib/containerd")
}
