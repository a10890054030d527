//go:build vm

package vm

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	repository = ".."
	// cacheDir goes with `make clean`.
	cacheDir = repository + "/bin/vm"
)

// cached returns the cache's folder of this name. If there is none, build fills one,
// which counts only once it is complete.
func cached(t *testing.T, name string, build func(dir string)) string {
	t.Helper()
	dir, err := filepath.Abs(filepath.Join(cacheDir, name))
	rigtest.Check(t, err)
	if rig.Exists(dir) {
		return dir
	}
	t.Log("building", name)
	work, partial := scratch(t).Dir, dir+".partial"
	build(work)
	rigtest.Check(t, os.MkdirAll(cacheDir, 0o755))
	kind, _, _ := strings.Cut(name, "-")
	outdated, _ := filepath.Glob(filepath.Join(cacheDir, kind+"-*")) // the pattern is sound
	for _, old := range outdated {
		rigtest.Check(t, os.RemoveAll(old))
	}
	defer os.RemoveAll(partial)
	run(t, ".", "cp", "--recursive", "--sparse=always", work, partial)
	rigtest.Check(t, os.Rename(partial, dir))
	return dir
}

// digest changes with any name or content below dir.
func digest(t *testing.T, dir string) string {
	t.Helper()
	sum := sha256.New()
	rigtest.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		fmt.Fprintf(sum, "%q %q\n", path, content)
		return err
	}))
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}

func scratch(t *testing.T) *rig.Scratch {
	t.Helper()
	s, err := rig.NewScratch()
	rigtest.Check(t, err)
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Errorf("clean up: %v", err)
		}
	})
	return s
}

// run runs a program of the host in dir.
func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	// With no limit, timeout only passes a signal on to all that the program has started.
	cmd := exec.CommandContext(t.Context(), "timeout", append([]string{"0", program}, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}
