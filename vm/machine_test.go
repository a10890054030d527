//go:build vm

package vm

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	qemu = "qemu-system-x86_64"
	// The guest's tests run only under a kernel with the last word.
	kernelFlags = "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off crater-sidecar-vm"
	// guestPayload is in memory, so it takes no room on a disk under test.
	guestPayload = "/run/vm"
	// commandLimit is long because it only matters to a guest that hangs.
	commandLimit = 20 * time.Minute
	// exitPrefix begins the line that ends a command's output.
	exitPrefix = "guest-exit-status="
)

// machine is an emulated guest with one CPU, no network, and a shell on a serial port.
type machine struct {
	image, payload string
	disks          *rig.Scratch

	// These belong to one boot.
	process *exec.Cmd
	ended   chan struct{}
	console *rig.Buffer
	shell   net.Conn
	replies *bufio.Reader
}

// newMachine boots a fresh copy of the image.
func newMachine(t *testing.T, image, payload string) *machine {
	t.Helper()
	m := &machine{image: image, payload: payload, disks: scratch(t)}
	run(t, m.disks.Dir, "cp", "--sparse=always", filepath.Join(image, "root.img"), ".")
	run(t, m.disks.Dir, "mkfs.ext4", "-q", "-J", "size=16", "-E", "lazy_itable_init=1,lazy_journal_init=1", "workspace.img", "32G")
	t.Cleanup(m.kill)
	m.boot(t)
	return m
}

func (m *machine) boot(t *testing.T) {
	t.Helper()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.disks.Path("shell")})
	rigtest.Check(t, err)
	defer listener.Close()
	cmd := exec.Command(qemu,
		"-accel", "tcg", "-smp", "1", "-m", "1G", "-nic", "none", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", filepath.Join(m.image, "kernel"), "-initrd", filepath.Join(m.image, "initrd"), "-append", kernelFlags,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+m.disks.Path("root.img"),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+m.disks.Path("workspace.img"),
		"-device", "virtio-rng", "-device", "virtio-serial", "-device", "virtserialport,name=shell,chardev=shell",
		"-chardev", "socket,id=shell,path="+m.disks.Path("shell"))
	m.console = &rig.Buffer{}
	cmd.Stdout, cmd.Stderr = m.console, m.console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	rigtest.Check(t, cmd.Start())
	ended := make(chan struct{})
	m.process, m.ended = cmd, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait() // the shell's connection shows an early end, and the console says why
		listener.Close()
	}()
	shell, err := listener.Accept()
	m.check(t, err)
	m.shell, m.replies = shell, bufio.NewReader(shell)

	// Nothing in /run itself may be executed.
	if !m.run(t, "mount --mkdir -t tmpfs payload "+guestPayload, t.Output()) {
		t.FailNow()
	}
	files, err := os.ReadDir(m.payload)
	rigtest.Check(t, err)
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(m.payload, file.Name()))
		rigtest.Check(t, err)
		m.upload(t, filepath.Join(guestPayload, file.Name()), content)
	}
}

// reboot shuts the guest down in order, and boots it from the same disks.
func (m *machine) reboot(t *testing.T) {
	t.Helper()
	_, err := io.WriteString(m.shell, "systemctl reboot\n")
	m.check(t, err)
	select {
	case <-m.ended:
	case <-time.After(commandLimit):
		m.check(t, os.ErrDeadlineExceeded)
	}
	m.kill()
	m.boot(t)
}

func (m *machine) kill() {
	if m.shell != nil {
		m.shell.Close()
	}
	if m.process != nil {
		_ = m.process.Process.Kill() // it may have ended
		<-m.ended
	}
}

func (m *machine) upload(t *testing.T, path string, content []byte) {
	t.Helper()
	script := fmt.Sprintf("head -c %d >%s && chmod +x %[2]s", len(content), path)
	var out bytes.Buffer
	if !m.exchange(t, script, content, &out) {
		t.Fatalf("upload %s: %s", path, &out)
	}
}

// run copies the output of a one-line script to out, and reports whether it succeeded.
func (m *machine) run(t *testing.T, script string, out io.Writer) bool {
	t.Helper()
	return m.exchange(t, "("+script+") </dev/null", nil, out)
}

// exchange sends a script, which must read all of input and no more.
func (m *machine) exchange(t *testing.T, script string, input []byte, out io.Writer) bool {
	t.Helper()
	m.check(t, m.shell.SetDeadline(time.Now().Add(commandLimit)))
	_, err := m.shell.Write(append(fmt.Appendf(nil, "%s; echo %s$?\n", script, exitPrefix), input...))
	m.check(t, err)
	for {
		line, err := m.replies.ReadString('\n')
		m.check(t, err)
		text, status, last := strings.Cut(line, exitPrefix)
		fmt.Fprint(out, text)
		if last {
			return status == "0\n"
		}
	}
}

// check ends the test, and the guest, when the guest cannot be reached.
func (m *machine) check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		m.kill()
		t.Fatalf("lost the guest: %v\nIts console:\n%s", err, m.console)
	}
}
