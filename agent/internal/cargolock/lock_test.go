package cargolock

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func free(t *testing.T, home string) bool {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(home, downloadLock), os.O_CREATE, 0o644)
	rigtest.Check(t, err)
	defer unlock(file)
	return flock(file, unix.LOCK_EX|unix.LOCK_NB) == nil
}

func TestUsersInOneProcessShareTheLock(t *testing.T) {
	home := t.TempDir()
	lock := New(home)
	first, err := lock.Acquire(t.Context())
	rigtest.Check(t, err)
	second, err := lock.Acquire(t.Context())
	rigtest.Check(t, err)
	if first(); free(t, home) {
		t.Error("the lock went with its first user")
	}
	if second(); !free(t, home) {
		t.Error("the lock outlived its users")
	}
}

func TestAbandonedWaitKeepsNothing(t *testing.T) {
	home := t.TempDir()
	release, err := New(home).Acquire(t.Context())
	rigtest.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	late := New(home)
	if _, err := late.Acquire(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v while another held the lock", err)
	}
	release()
	rigtest.Eventually(t, "the abandoned wait to end", func() bool {
		late.mu.Lock()
		defer late.mu.Unlock()
		return late.current == nil
	})
	if !free(t, home) {
		t.Error("the lock is still held")
	}
}

func TestHoldEndsWhenItIsNotRenewed(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	hold := NewHold(New(home))
	hold.Renew()
	rigtest.Eventually(t, "the hold", hold.On)
	if free(t, home) {
		t.Fatal("the hold does not hold the lock")
	}
	rigtest.Eventually(t, "the hold to lapse", func() bool { return !hold.On() && free(t, home) })
}

func TestFrozenHolderIsKilled(t *testing.T) {
	if home := os.Getenv("HOLD_HOME"); home != "" {
		_, err := New(home).Acquire(t.Context())
		fmt.Println(err)
		time.Sleep(time.Hour)
	}
	t.Parallel()
	home := t.TempDir()
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = []string{"HOLD_HOME=" + home}
	// The child needs a process group of its own. If the shell that started the
	// tests exits, the kernel sends SIGHUP to all of a group with a stopped member.
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := child.StdoutPipe()
	rigtest.Check(t, err)
	rigtest.Check(t, child.Start())
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "<nil>\n" || free(t, home) {
		t.Fatalf("the child did not take the lock: %q", line)
	}
	rigtest.Check(t, child.Process.Signal(syscall.SIGSTOP))
	rigtest.Eventually(t, "the lock to come free", func() bool { return free(t, home) })
	if err := child.Wait(); err == nil || child.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Errorf("the child ended with %v, want SIGKILL", err)
	}
}

// fakeCargo runs a process that is named cargo and does nothing.
func fakeCargo(t *testing.T, home string, args ...string) {
	t.Helper()
	script := filepath.Join(t.TempDir(), "cargo")
	rigtest.Check(t, os.Symlink("/bin/sh", script))
	cmd := exec.Command(script, append([]string{"-c", "echo; read line", "cargo"}, args...)...)
	cmd.Env = []string{"CARGO_HOME=" + home}
	in, err := cmd.StdinPipe()
	rigtest.Check(t, err)
	out, err := cmd.StdoutPipe()
	rigtest.Check(t, err)
	rigtest.Check(t, cmd.Start())
	_, err = out.Read(make([]byte, 1))
	rigtest.Check(t, err)
	t.Cleanup(func() {
		in.Close()
		_ = cmd.Wait() // read fails at the end of its input
	})
}

func TestSettleWaitsOnlyForCargosThatMayRewriteALockfile(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	lock := New(home)
	release, err := lock.Acquire(t.Context())
	rigtest.Check(t, err)
	defer release()

	fakeCargo(t, t.TempDir(), "fetch")
	fakeCargo(t, home, "build", "--frozen")
	settled, err := lock.Settle(t.Context())
	if err != nil {
		t.Fatalf("another home's cargo, or a frozen one, got in the way: %v", err)
	}
	settled()

	fakeCargo(t, home, "fetch")
	if _, err := lock.Settle(t.Context()); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v beside a cargo at work, want ErrBusy", err)
	}
}

func TestSettleYieldsToABuildOnTheHost(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	build, err := os.Create(filepath.Join(home, mutateLock))
	rigtest.Check(t, err)
	defer build.Close()
	rigtest.Check(t, flock(build, unix.LOCK_SH))
	if _, err := New(home).Settle(t.Context()); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
}

func TestALockOnAnotherDiskIsNotTakenForCargos(t *testing.T) {
	rigtest.Need(t, "flock")
	// New disks number their files alike.
	var locks [2]*Lock
	for i := range locks {
		locks[i] = New(rigtest.Disk(t, rig.DiskOptions{}).Dir)
		free(t, locks[i].home)
	}
	holder := exec.CommandContext(t.Context(), "flock", "--no-fork", locks[1].Path(), "sleep", "60")
	rigtest.Check(t, holder.Start())
	t.Cleanup(func() { _ = holder.Wait() }) // it is killed
	rigtest.Eventually(t, "the lock to be taken", func() bool {
		holders, _, _ := locks[1].lockers()
		return len(holders) == 1
	})
	if holders, _, err := locks[0].lockers(); err != nil || len(holders) > 0 {
		t.Errorf("got %v, error %v", holders, err)
	}
}
