package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// workspaceGrace is how long a workspace that has not been seen yet may be
// missing, as it is while a host boots, before that is an incident.
const workspaceGrace = 10 * time.Minute

// site is the daemon's claim on its two folders, which may appear, or be
// mounted over, after it starts.
type site struct {
	workspace, state claim
	checked          time.Time
	// problem says why the workspace is not pruned, and since when.
	problem string
	since   time.Time
	seen    bool
}

// claim is a lock on a folder itself. It writes nothing, so it works on a full
// disk, and it ends with the process.
type claim struct{ folder *os.File }

// take locks the folder now at path. One that cannot be opened is no error.
func (c *claim) take(path string) error {
	if c.folder != nil {
		held, _ := c.folder.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return nil
		}
		c.release()
	}
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil //nolint:nilerr // it is waited for
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		folder.Close()
		return fmt.Errorf("another crater-sidecar is already running on %s: stop it first, or use `prune`, which is safe beside it", path)
	}
	c.folder = folder
	return nil
}

func (c *claim) release() {
	if c.folder != nil {
		_ = unix.Flock(int(c.folder.Fd()), unix.LOCK_UN) // Close releases it too
		c.folder.Close()
		c.folder = nil
	}
}

// claim refuses a second daemon on the workspace, or on the state folder.
func (s *site) claim(cfg Config) error {
	err := s.workspace.take(cfg.Workspace.Path)
	if err == nil && cfg.StateDir != cfg.Workspace.Path {
		err = s.state.take(cfg.StateDir)
	}
	return err
}

func (s *site) release() {
	s.workspace.release()
	s.state.release()
}

// checkSite keeps up with the workspace and the state folder coming and going.
func (d *daemon) checkSite(ctx context.Context, now time.Time) {
	s, place := &d.site, d.workspacePlace()
	if now.Sub(s.checked) < time.Second {
		return
	}
	s.checked = now

	problem := ""
	if reading := place.last(); reading.State == probes.StateMissing {
		problem = place.path + " does not exist"
	} else if !reading.OK() { // touching a hung mount would hang the loop
		problem = fmt.Sprintf("%s is %s: %s", place.path, reading.State, reading.Error)
	} else if d.fatal = s.claim(d.cfg); d.fatal != nil {
		problem = d.fatal.Error()
	} else if err := rustwide.Check(place.path); err != nil {
		problem = err.Error()
	}
	if d.fatal == nil {
		d.serveStatus(ctx)
	}

	switch usable := problem == ""; {
	case usable && !place.usable:
		if s.problem != "" {
			d.log.Info("the workspace is there now", "path", place.path)
		}
		s.seen, d.repair.due = true, true
		if d.docker != nil {
			d.docker.SetOptions(d.cfg.dockerOptions())
		}
	case !usable && s.problem == "":
		s.since = now
		d.log.Warn("waiting for the workspace, and pruning nothing in it", "problem", problem)
	case !usable && (now.Sub(s.since) >= workspaceGrace || (s.seen && now.Sub(s.since) >= unreadGrace)):
		d.book.Trouble(now, incident.Incident{
			Resource: incident.Workspace, Cause: incident.Blind, Blame: watcher.BlameHost,
			Verdict: incident.Confirmed, Severity: incident.Warning,
			Summary: "the workspace is not protected", Reason: problem,
			Next: "Mount the workspace, or correct workspace.path.",
		})
	}
	s.problem, place.usable = problem, problem == ""
}
