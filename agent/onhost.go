package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/ledger"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

var errHung = errors.New("does not answer")

func hungError(path string) error { return fmt.Errorf("the filesystem of %s %w", path, errHung) }

// hung returns errHung if the folder's last reading got no answer.
func (w *watchedDir) hung() error {
	if w.last().State == probes.StateHung {
		return hungError(w.path)
	}
	return nil
}

// hungLimit is how long a command waits for a filesystem that has stopped answering.
const hungLimit = 5 * time.Second

// onHost runs a command on one reading of the host, with what the daemon has
// stored about it. It returns errHung instead of waiting for a hung mount.
func onHost[T any](ctx context.Context, cfg config.Config, command func(context.Context, *host) (T, error)) (result T, err error) {
	paths := []string{cfg.StateDir}
	if workspace := config.WorkspacePath(cfg); workspace != "" {
		mounts, err := unlessHung(ctx, []string{workspace}, func(context.Context) ([]string, error) { return mountsBelow(workspace), nil })
		if err != nil {
			return result, err
		}
		paths = append(append(paths, workspace), mounts...)
	}
	h, err := unlessHung(ctx, paths, func(ctx context.Context) (*host, error) { return readHost(ctx, cfg) })
	if err != nil {
		return result, err
	}
	if err := h.workspaceDir().hung(); err != nil { // even Docker's pruner looks there
		h.close()
		return result, err
	}
	for _, s := range h.services {
		if s.data.last().OK() {
			paths = append(paths, s.data.path)
		}
	}
	return unlessHung(ctx, paths, func(ctx context.Context) (T, error) {
		defer h.close()
		return command(ctx, h)
	})
}

// mountsBelow lists the mount points inside a folder, as far as they can be told.
func mountsBelow(dir string) (points []string) {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved))
		for _, m := range mounts {
			points = append(points, m.Mountpoint)
		}
	}
	return points
}

func readHost(ctx context.Context, cfg config.Config) (*host, error) {
	var saved map[string][]byte
	if reader, err := ledger.OpenReader(cfg.StateDir); err == nil {
		defer reader.Close()
		saved, _ = reader.Values(ctx) // without them a prune only keeps more
	} else if errors.Is(err, ledger.ErrNewer) {
		return nil, err
	}
	h, err := newHost(cfg, saved)
	if err != nil {
		return nil, err
	}
	for _, s := range h.services {
		s.data.moveTo(s.Answer.Sample(ctx).Value.Root)
	}
	h.sampleDisks(ctx)
	h.checkWorkspace(func(string) error { return nil }) // a command is safe beside the daemon
	return h, nil
}

// unlessHung runs work once all paths have answered, and cancels it and leaves it
// behind once one has not for hungLimit. A call that is stuck in the
// kernel cannot be cancelled, and leaving it is as safe as being killed.
func unlessHung[T any](ctx context.Context, paths []string, work func(context.Context) (T, error)) (result T, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	hung := make(chan string, len(paths))
	var unanswered sync.WaitGroup
	for _, path := range paths {
		unanswered.Add(1)
		go func() {
			probe, answeredAt, answered := probes.NewDisk(path), time.Now(), sync.OnceFunc(unanswered.Done)
			for again := true; again; again = pause.For(watching, time.Second) {
				if probe.Sample(watching).State != probes.StateHung {
					answeredAt = time.Now()
					answered()
				} else if time.Since(answeredAt) >= hungLimit {
					hung <- path
					return
				}
			}
		}()
	}
	finished := make(chan func() (T, error), 1)
	go func() {
		unanswered.Wait()
		result, err := work(ctx)
		finished <- func() (T, error) { return result, err }
	}()
	select {
	case outcome := <-finished:
		return outcome()
	case path := <-hung:
		return result, hungError(path)
	}
}
