package tree

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func open(t *testing.T, path string) *Dir {
	t.Helper()
	dir, err := Open(path)
	rigtest.Check(t, err)
	t.Cleanup(func() { dir.Close() })
	return dir
}

func TestRemoveFollowsNoLink(t *testing.T) {
	top := t.TempDir()
	precious := filepath.Join(top, "outside/precious")
	rigtest.Check(t, rig.WriteFile(precious, 10))
	for i := range 20 {
		rigtest.Check(t, rig.WriteFile(filepath.Join(top, fmt.Sprintf("victim/%d/a/file", i)), 10))
		rigtest.Check(t, os.Symlink(filepath.Dir(precious), filepath.Join(top, fmt.Sprintf("victim/%d/link", i))))
	}
	rigtest.Check(t, unix.Mkfifo(filepath.Join(top, "victim/pipe"), 0o600))
	rigtest.Check(t, os.Symlink("outside", filepath.Join(top, "link")))
	dir := open(t, top)
	if _, err := dir.Sub("link"); err == nil {
		t.Error("Sub followed a link")
	}
	for _, name := range []string{"victim", "link", "missing"} {
		if _, err := dir.Remove(t.Context(), name); err != nil || rig.Exists(filepath.Join(top, name)) {
			t.Errorf("%s was not removed: %v", name, err)
		}
	}
	if !rig.Exists(precious) {
		t.Error("a file behind a link was removed")
	}
}

func TestRemoveCrossesNoMount(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	rigtest.Check(t, rig.WriteFile(disk.Path("outside/precious"), 10))
	rigtest.Check(t, rig.WriteFile(disk.Path("victim/file"), 10))
	rigtest.Check(t, os.Mkdir(disk.Path("victim/bound"), 0o755))
	// A bind mount has the same device as the tree around it.
	rigtest.Check(t, unix.Mount(disk.Path("outside"), disk.Path("victim/bound"), "", unix.MS_BIND, ""))
	dir := open(t, disk.Dir)
	if _, err := dir.Measure(t.Context(), "victim"); !errors.Is(err, ErrMount) {
		t.Errorf("Measure: %v, want ErrMount", err)
	}
	if _, err := dir.Remove(t.Context(), "victim"); !errors.Is(err, ErrMount) {
		t.Errorf("Remove: %v, want ErrMount", err)
	}
	if !rig.Exists(disk.Path("outside/precious")) || rig.Exists(disk.Path("victim/file")) {
		t.Error("want the mount's files kept, and the rest removed")
	}
}

func TestDeepTreeNeedsFewDescriptors(t *testing.T) {
	const depth = 5000
	top := t.TempDir()
	at, err := Open(top)
	rigtest.Check(t, err)
	for range depth {
		side, err := at.Make("side")
		rigtest.Check(t, err)
		side.Close()
		next, err := at.Make("deep")
		rigtest.Check(t, err)
		at.Close()
		at = next
	}
	at.Close()
	var limit unix.Rlimit
	rigtest.Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	rigtest.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 200, Max: limit.Max}))
	t.Cleanup(func() { rigtest.Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) })

	dir := open(t, top)
	if size, err := dir.Measure(t.Context(), "deep"); err != nil || size.Inodes != 2*depth-1 {
		t.Errorf("measured %d inodes, error %v", size.Inodes, err)
	}
	if _, err := dir.Remove(t.Context(), "deep"); err != nil || rig.Exists(filepath.Join(top, "deep")) {
		t.Errorf("not removed: %v", err)
	}
}

func TestReadOnlyFoldersGoForAPlainUser(t *testing.T) {
	if os.Geteuid() == 0 {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	top := t.TempDir()
	rigtest.Check(t, rig.WriteFile(filepath.Join(top, "victim/a/b/file"), 10))
	rigtest.Check(t, os.Chmod(filepath.Join(top, "victim/a/b"), 0))
	rigtest.Check(t, os.Chmod(filepath.Join(top, "victim/a"), 0o500))
	if _, err := open(t, top).Remove(t.Context(), "victim"); err != nil || rig.Exists(filepath.Join(top, "victim")) {
		t.Errorf("not removed: %v", err)
	}
}

func TestSizesAreWhatStatfsGains(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	rigtest.Check(t, rig.WriteFile(disk.Path("db/pack"), 4*rig.MiB))
	rigtest.Check(t, rig.WriteFile(disk.Path("checkout/file"), rig.MiB))
	rigtest.Check(t, os.Link(disk.Path("db/pack"), disk.Path("checkout/pack")))
	dir := open(t, disk.Dir)
	var tally Tally
	sizes := map[string]Size{}
	for _, name := range []string{"checkout", "db"} {
		size, err := tally.Add(t.Context(), dir, name)
		rigtest.Check(t, err)
		sizes[name] = size
	}
	for _, name := range []string{"checkout", "db"} {
		before := rigtest.FlushedUsage(t, disk)
		freed, err := dir.Remove(t.Context(), name)
		rigtest.Check(t, err)
		if size := sizes[name]; freed.Bytes != size.Bytes || freed.Inodes != size.Inodes {
			t.Errorf("%s measured %+v, and its removal counted %+v", name, size, freed)
		}
		after := rigtest.FlushedUsage(t, disk)
		if size := sizes[name]; int64(size.Bytes) != after.Free-before.Free || int64(size.Inodes) != after.FreeInodes-before.FreeInodes {
			t.Errorf("%s measured %+v, and freed %d bytes and %d inodes", name, size, after.Free-before.Free, after.FreeInodes-before.FreeInodes)
		}
	}
}
