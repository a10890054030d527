package systemd_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// machine is a real systemd in a container, with its own network, package
// database and small root disk. Its /usr is an overlay on the host's.
type machine struct {
	t *testing.T
	// disk holds the root, with /var/lib and /tmp.
	disk *rig.Disk
	init int // systemd's PID, as the host sees it
	off  chan struct{}
}

func needMachine(t *testing.T) {
	rigtest.NeedRoot(t)
	rigtest.Need(t, "systemd-nspawn", "systemd-analyze", "nsenter", "unshare", "dpkg", "apt-get", "deb-systemd-helper", "flock", "setpriv")
}

// boot starts a machine. Each bind is a host's path, or HOST:INSIDE.
func boot(t *testing.T, binds ...string) *machine {
	usr := rigtest.Disk(t, rig.DiskOptions{FS: rig.Tmpfs, Size: 256 * rig.MiB})
	m := &machine{t: t, disk: rigtest.Disk(t, rig.DiskOptions{Size: 192 * rig.MiB}), off: make(chan struct{})}
	m.layOut()
	rigtest.Check(t, os.Mkdir(usr.Path("upper"), 0o755))

	// nspawn gets cgroups and a /run of its own, and so leaves nothing on the host.
	const launch = `for group in $CGROUPS; do echo $$ >"$group/cgroup.procs"; done; mount -t tmpfs tmpfs /run; exec "$@"`
	args := []string{
		"--mount", "sh", "-ec", launch, "sh",
		"systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--private-network", "--console=pipe",
		"--link-journal=no", "--resolv-conf=off", "--timezone=off", "--capability=CAP_SYSLOG",
		"--overlay=/usr:" + usr.Path("upper") + ":/usr", "--directory=" + m.path(),
	}
	for _, bind := range binds {
		args = append(args, "--bind="+bind)
	}
	var console rig.Buffer
	cmd := exec.Command("unshare", append(args, "--boot", "systemd.unit=multi-user.target")...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "SYSTEMD_NSPAWN_TMPFS_TMP=0", "CGROUPS=" + strings.Join(newCgroups(t), " ")}
	cmd.Stdout, cmd.Stderr = &console, &console
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the parent thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(m.off)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // a failure shows as a machine that does not boot
		}
	}()
	rigtest.Check(t, <-started)
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := m.try("journalctl --no-pager --lines=60")
			t.Logf("console:\n%s\njournal:\n%s", console.String(), journal)
		}
		// The kernel ends a PID namespace with its first process.
		if m.init = m.findInit(cmd.Process.Pid); m.init != 0 {
			_ = unix.Kill(m.init, unix.SIGKILL) // it may have just ended
		} else {
			_ = cmd.Process.Kill()
		}
		<-m.off
	})

	rigtest.Eventually(t, "systemd to boot", func() bool {
		if m.isOff() {
			rigtest.Skip(t, "systemd-nspawn cannot boot here: "+console.String())
		}
		m.init = m.findInit(cmd.Process.Pid)
		return m.ok("systemctl is-active multi-user.target")
	})
	// A container image forbids packages to start services, and a VM does not.
	m.sh("rm -f /usr/sbin/policy-rc.d")
	return m
}

func (m *machine) layOut() {
	for _, dir := range []string{
		"usr", "tmp", "root", "home", "var/log", "var/tmp", "var/lib/dpkg/info", "var/lib/dpkg/updates", "etc/systemd/system",
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d", "var/cache/apt", "var/lib/apt/lists", "var/log/apt",
	} {
		rigtest.Check(m.t, os.MkdirAll(m.path(dir), 0o755))
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		rigtest.Check(m.t, os.Symlink("usr/"+dir, m.path(dir)))
	}
	rigtest.Check(m.t, os.Symlink("../run", m.path("var/run")))
	// These would clean folders that are bound in, or wait for a terminal.
	for _, unit := range []string{"systemd-tmpfiles-setup.service", "systemd-tmpfiles-clean.timer", "getty.target", "systemd-firstboot.service"} {
		rigtest.Check(m.t, os.Symlink("/dev/null", m.path("etc/systemd/system", unit)))
	}
	m.write("/etc/os-release", "ID=debian\n")
	m.write("/etc/machine-id", strings.Repeat("5c", 16)+"\n")
	m.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	m.write("/etc/group", "root:x:0:\n")
	m.write("/var/lib/dpkg/status", "Package: init-system-helpers\nStatus: install ok installed\nArchitecture: all\n"+
		"Version: 1.65\nMaintainer: none\nDescription: comes with /usr\n")
	m.write("/var/lib/dpkg/info/init-system-helpers.list", "")
}

// newCgroups makes a child of this process's cgroup in each tree that systemd manages.
func newCgroups(t *testing.T) (groups []string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	rigtest.Check(t, err)
	trees := map[string][]string{"": {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}, "name=systemd": {"/sys/fs/cgroup/systemd"}}
	name := fmt.Sprintf("crater-sidecar-test-%d-%d", os.Getpid(), time.Now().UnixNano())
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, tree := range trees[fields[1]] {
			if !rig.Exists(filepath.Join(tree, "cgroup.procs")) {
				continue
			}
			group := filepath.Join(tree, fields[2], name)
			if err := os.Mkdir(group, 0o755); err != nil {
				rigtest.Skip(t, "cannot make a cgroup: "+err.Error())
			}
			t.Cleanup(func() { rigtest.Eventually(t, group+" to empty", func() bool { return removeCgroup(group) }) })
			groups = append(groups, group)
		}
	}
	return groups
}

func removeCgroup(group string) bool {
	entries, _ := os.ReadDir(group) // whatever is missed makes the removal fail
	for _, entry := range entries {
		if entry.IsDir() {
			removeCgroup(filepath.Join(group, entry.Name()))
		}
	}
	err := unix.Rmdir(group)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

// findInit returns nspawn's child once that is a systemd inside the machine's
// root, and otherwise 0. No command can therefore reach the host's systemd.
func (m *machine) findInit(nspawn int) int {
	root, err := os.Stat(m.path())
	rigtest.Check(m.t, err)
	procs, err := procfs.AllProcs()
	rigtest.Check(m.t, err)
	i := slices.IndexFunc(procs, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		if err != nil || stat.PPID != nspawn || stat.Comm != "systemd" {
			return false
		}
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root", p.PID))
		return err == nil && os.SameFile(root, theirs)
	})
	if i < 0 {
		return 0
	}
	return procs[i].PID
}

func (m *machine) isOff() bool {
	select {
	case <-m.off:
		return true
	default:
		return false
	}
}

// path is where the host sees a file of the machine's root disk.
func (m *machine) path(elem ...string) string {
	return filepath.Join(m.disk.Path("root"), filepath.Join(elem...))
}

func (m *machine) write(path, text string) {
	m.t.Helper()
	rigtest.Check(m.t, os.MkdirAll(filepath.Dir(m.path(path)), 0o755))
	rigtest.Check(m.t, os.WriteFile(m.path(path), []byte(text), 0o644))
}

// try runs a script inside, and returns its trimmed output.
func (m *machine) try(script string) (string, error) {
	if m.init == 0 || m.isOff() {
		return "", errors.New("the machine is off")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nsenter", "--target", strconv.Itoa(m.init), "--all", "--root", "--wd", "/bin/sh", "-ec", script)
	cmd.Env, cmd.WaitDelay = []string{"PATH=/usr/sbin:/usr/bin", "LC_ALL=C"}, time.Second
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (m *machine) ok(script string) bool {
	_, err := m.try(script)
	return err == nil
}

// sh is try for a script that must succeed.
func (m *machine) sh(script string) string {
	m.t.Helper()
	out, err := m.try(script)
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// want demands that a script prints exactly the given text.
func (m *machine) want(script, text string) {
	m.t.Helper()
	if got := m.sh(script); got != text {
		m.t.Fatalf("%s: got %q, want %q", script, got, text)
	}
}

// listen opens a port on the machine's loopback device.
func (m *machine) listen() net.Listener {
	var listener net.Listener
	done := make(chan error)
	go func() {
		// The thread is used again only if it gets back to its own namespace.
		runtime.LockOSThread()
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.init))
		if err != nil {
			done <- err
			return
		}
		defer ns.Close()
		own, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer own.Close()
		if err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
			if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}
		done <- err
	}()
	rigtest.Check(m.t, <-done)
	return listener
}
