package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

// hang mounts a filesystem that never answers over dir. asked waits until
// something has called on it.
func hang(t *testing.T, dir string) (asked func()) {
	t.Helper()
	rigtest.NeedRoot(t)
	fuse, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		rigtest.Skip(t, "needs /dev/fuse: "+err.Error())
	}
	t.Cleanup(func() {
		unix.Close(fuse)
		_ = unix.Unmount(dir, unix.MNT_DETACH) // the test may have
	})
	rigtest.Check(t, unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fuse)))
	// Answer the kernel's greeting, and nothing more: length, error, the request's ID, version 7.31.
	request, reply := make([]byte, 1<<20), make([]byte, 80)
	_, err = unix.Read(fuse, request)
	rigtest.Check(t, err)
	copy(reply[8:16], request[8:16])
	for at, value := range map[int]uint32{0: uint32(len(reply)), 16: 7, 20: 31} {
		binary.NativeEndian.PutUint32(reply[at:], value)
	}
	_, err = unix.Write(fuse, reply)
	rigtest.Check(t, err)
	return func() {
		rigtest.Eventually(t, "a call on the mount", func() bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fuse), Events: unix.POLLIN}}, 0)
			return n > 0
		})
	}
}

// failure runs a command that must fail, and not hang, and returns what it printed.
func failure(t *testing.T, s *rig.Sidecar, meanwhile func(), command string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out bytes.Buffer
	cmd := s.Command(ctx, command, args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	rigtest.Check(t, cmd.Start())
	meanwhile()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("%s ended with %v: %s", command, err, &out)
	}
	return out.String()
}

func TestCommandsGiveUpOnAHungMount(t *testing.T) {
	for dir, commands := range map[string][]string{
		".": {"prune", "release", "doctor"}, "cargo-home": {"prune", "doctor"}, "builds/worker-0-tc1/target": {"prune"},
	} {
		t.Run(dir, func(t *testing.T) {
			h := newHost(t)
			rigtest.Plant(t, h.ws.PlantTarget, rig.Plant{Name: "worker-0-tc1", Size: rig.MiB})
			rigtest.Check(t, h.disk.FillTo(0.85))
			sidecar := rigtest.Sidecar(t, h.options(""))
			hang(t, h.ws.Path(dir))
			for _, command := range commands {
				wantText(t, failure(t, sidecar, func() {}, command), h.ws.Path(dir)+" does not answer")
			}
		})
	}
}

func TestPruneSaysWhyAWorkspaceThatCameBackWasNotPruned(t *testing.T) {
	h := newHost(t)
	asked := hang(t, h.ws.Dir)
	out := failure(t, rigtest.Sidecar(t, h.options("")), func() {
		asked()
		rigtest.Check(t, unix.Unmount(h.ws.Dir, unix.MNT_DETACH))
	}, "prune")
	wantText(t, out, h.ws.Dir+" does not answer")
}

func TestPruneGivesUpOnAMountThatHangsMidway(t *testing.T) {
	h := newHost(t)
	h.plantCold(t)
	lock, err := os.Create(filepath.Join(h.ws.CargoHome(), ".package-cache"))
	rigtest.Check(t, err)
	defer lock.Close()
	rigtest.Check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	info, err := lock.Stat()
	rigtest.Check(t, err)
	waiter := regexp.MustCompile(fmt.Sprintf(`-> FLOCK.* %02x:%02x:%d `, unix.Major(device(info)), unix.Minor(device(info)), info.Sys().(*syscall.Stat_t).Ino))
	out := failure(t, rigtest.Sidecar(t, h.options("")), func() {
		rigtest.Eventually(t, "the prune to wait for cargo's lock", func() bool {
			locks, _ := os.ReadFile("/proc/locks")
			return waiter.Match(locks)
		})
		hang(t, h.ws.Dir)
		rigtest.Check(t, unix.Flock(int(lock.Fd()), unix.LOCK_UN))
	}, "prune", "--all")
	wantText(t, out, h.ws.Dir+" does not answer")
}

func device(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Dev }

func TestTheDaemonStartsOnAHungWorkspace(t *testing.T) {
	h := newHost(t)
	hang(t, h.ws.Dir)
	daemon := rigtest.Daemon(t, h.options(""))
	awaitStatus(t, daemon, "the problem", func(s status.Status) bool { return strings.Contains(s.WorkspaceProblem, "is hung") })
	daemon.Kill() // a stop would wait for the calls that hang
}

func TestStatusAnswersWhateverTheStateFolder(t *testing.T) {
	for name, spoil := range map[string]func(*rig.Disk) error{
		"full":      (*rig.Disk).Fill,
		"read-only": func(d *rig.Disk) error { return unix.Mount("", d.Dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") },
	} {
		t.Run(name, func(t *testing.T) {
			h, state := newHost(t), rigtest.Disk(t, rig.DiskOptions{})
			rigtest.Check(t, spoil(state))
			options := h.options("")
			options.StateDir = state.Path("state")
			daemon := rigtest.Daemon(t, options)
			if status := decode[status.Status](t, []byte(run(t, daemon, "status", "--json"))); status.PID != daemon.PID() {
				t.Errorf("got %+v", status)
			}

			// The socket that stands in has no mode, and must still refuse other users.
			cmd := daemon.Command(t.Context(), "status")
			binary, err := os.Open(cmd.Path) // its folder is closed to them
			rigtest.Check(t, err)
			defer binary.Close()
			cmd.Path, cmd.ExtraFiles, cmd.Dir = "/proc/self/fd/3", []*os.File{binary}, "/"
			cmd.Args = append(cmd.Args, "--config", os.DevNull)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			rigtest.Check(t, os.Chmod(filepath.Dir(state.Dir), 0o755))
			out, _ := cmd.CombinedOutput()
			wantText(t, string(out), "does not answer this user")

			rigtest.Check(t, daemon.Stop())
			wantText(t, failure(t, daemon, func() {}, "status"), "the daemon is not running")
		})
	}
}
