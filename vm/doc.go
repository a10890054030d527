//go:build vm

// Package vm tests the .deb on a guest shaped like a crater host: systemd as PID 1,
// cgroup v2 and Docker's containerd image store. The tests here build and boot the
// guest, and run those of package guest inside it. Run them with `make test-vm`.
package vm
