package drill

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const clockJump = 24 * time.Hour

// fault returns what goes wrong as the nth crate of a run starts, or nil. An
// error from it means that the drill could not go on.
func (s *shift) fault(n int) func(context.Context) error {
	switch n {
	case 4:
		return s.setReceiver(true)
	case 6, 13, 27:
		return s.crashSidecar
	case 11:
		return s.restartEngine
	case 18:
		return func(context.Context) error { s.purge(); return nil }
	case 21:
		return s.setReceiver(false)
	case 26:
		return s.jumpClock
	}
	return nil
}

func (s *shift) setReceiver(down bool) func(context.Context) error {
	return func(context.Context) error { s.receiver.SetDown(down); return nil }
}

// crashSidecar kills the daemon and starts it again, as systemd would.
func (s *shift) crashSidecar(ctx context.Context) error {
	if !s.sidecar.Running() {
		return fmt.Errorf("the daemon died by itself:\n%s", s.sidecar.Output())
	}
	s.sidecar.Kill()
	return s.sidecar.Start(ctx)
}

func (s *shift) restartEngine(ctx context.Context) error {
	s.record(func(r *Run) { r.outage.from = time.Since(s.began) })
	s.intake.Lock()
	defer s.intake.Unlock()
	if err := s.engine.Restart(ctx); err != nil {
		return fmt.Errorf("restart dockerd: %w", err)
	}
	s.record(func(r *Run) { r.outage.to = time.Since(s.began) })
	return nil
}

// jumpClock shows the daemon the workspace as it would be after the clock leapt
// forward: every time in it, live jobs' included, is suddenly a day old. The
// machine's clock is not ours to set, so Docker's times stay.
func (s *shift) jumpClock(ctx context.Context) error {
	s.note("age cargo's records", ageUse(ctx, s.workspace, clockJump))
	limit := time.Now().Add(-clockJump / 2)
	return filepath.WalkDir(s.workspace.Dir, func(path string, _ fs.DirEntry, _ error) error {
		// Paths come and go during the walk, and a hard link is met twice.
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSymlink && info.ModTime().After(limit) {
			then := info.ModTime().Add(-clockJump)
			_ = os.Chtimes(path, then, then)
		}
		return nil
	})
}
