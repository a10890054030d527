package agent

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestALockThatFailsIsNotTakenForHeld(t *testing.T) {
	scratch := t.TempDir()
	for _, name := range []string{"ws/cargo-home", "ws/builds", "state"} {
		rigtest.Check(t, os.MkdirAll(filepath.Join(scratch, name), 0o755))
	}
	cfg, err := config.Load(os.DevNull, config.Overrides{
		Syslog:    config.None,
		Workspace: filepath.Join(scratch, "ws"), StateDir: filepath.Join(scratch, "state"), DockerHost: config.None, Containerd: config.None,
	})
	rigtest.Check(t, err)
	cfg.DryRun = true
	var log bytes.Buffer
	d, err := start(t.Context(), settings{cfg: cfg}, RunOptions{Log: slog.New(slog.NewTextHandler(&log, nil)), Supervisor: unsupervised{}})
	rigtest.Check(t, err)
	defer d.close()
	d.sampleDisks(t.Context())
	d.locks.workspace.release()
	d.locks.state.release()

	flock = func(int, int) error { return unix.ENOLCK }
	err = d.checkFolders()
	flock = unix.Flock
	if err != nil || !errors.Is(d.workspaceErr, unix.ENOLCK) || d.workspaceDir().usable || !strings.Contains(log.String(), "no locks available") {
		t.Errorf("the daemon got %v, the workspace %v, and the log:\n%s", err, d.workspaceErr, &log)
	}
	if err := d.checkFolders(); err != nil || !d.workspaceDir().usable {
		t.Errorf("once locks work: %v, %v", err, d.workspaceErr)
	}
	if _, err := start(t.Context(), settings{cfg: cfg}, d.opts); !errors.Is(err, errSecondDaemon) {
		t.Errorf("a second daemon got %v", err)
	}
}

type unsupervised struct{}

func (unsupervised) Ready()    {}
func (unsupervised) Alive()    {}
func (unsupervised) Stopping() {}
