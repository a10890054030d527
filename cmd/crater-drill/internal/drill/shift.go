package drill

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	sampleEvery = 10 * time.Millisecond
	// runLimit ends a run that hangs. One takes well under a minute.
	runLimit = 10 * time.Minute
)

// shift is a Run in progress.
type shift struct {
	*host
	sidecar  *rig.Sidecar
	receiver *rig.Receiver
	began    time.Time
	// background holds the policy's loops and the sampler.
	background sync.WaitGroup
	// caches is crater's rule for purging: workers read-lock it for each crate.
	caches sync.RWMutex
	// intake is locked while dockerd restarts, so that the outage costs the
	// jobs in flight and not the rest of the workload.
	intake sync.Mutex
	// notes has the failures that a real host would shrug off too.
	notes rig.Buffer

	mu  sync.Mutex
	run Run
}

func (s *shift) record(change func(*Run)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.run)
}

func (s *shift) note(what string, err error) {
	if err != nil {
		fmt.Fprintf(&s.notes, "%.2fs %s: %v\n", time.Since(s.began).Seconds(), what, err)
	}
}

func (o Options) run(ctx context.Context, w workload, t trial) (run Run, err error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	s := &shift{run: Run{scenario: t.scenario.name, policy: t.policy, seed: w.seed}}
	if s.host, err = newHost(ctx, t.scenario); err != nil {
		return s.run, err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	w.upstream.ResetTraffic()
	if err = s.serve(ctx, w, t, o.Sidecar); err == nil {
		s.run.refetched = w.upstream.Traffic().Again + s.engine.Pulled() - s.firstPulls
		s.run.judge()
		err = s.hearSidecar(ctx)
	}
	if o.Keep != "" {
		err = errors.Join(err, s.keep(ctx, filepath.Join(o.Keep, s.run.name())))
	}
	return s.run, err
}

// serve takes the host through the workload.
func (s *shift) serve(ctx context.Context, w workload, t trial, binary string) error {
	ctx, stop := context.WithCancel(ctx)
	defer s.background.Wait()
	defer stop()
	s.began = time.Now()
	if err := s.startPolicy(ctx, t.policy, binary); err != nil {
		return err
	}
	s.every(ctx, sampleEvery, s.sample)

	start, done := time.Now(), 0
	for tasks := range slices.Chunk(w.tasks, crates/agentLives) {
		if done > 0 {
			s.caches.RLock()
			err := s.update(ctx, w.sandbox())
			s.caches.RUnlock()
			if s.note("update the agent", err); err != nil {
				s.record(func(r *Run) { r.failedUpdates++ })
			}
		}
		if err := s.workThrough(ctx, w, tasks, done, t.scenario.faults); err != nil {
			return err
		}
		if err := s.stream.stalled(); err != nil {
			return err
		}
		done += len(tasks)
	}
	s.record(func(r *Run) { r.took = time.Since(start) })
	return nil
}

func (s *shift) sample() {
	work, workErr := s.work.Usage()
	boot, bootErr := s.boot.Usage()
	if workErr == nil && bootErr == nil {
		s.record(func(r *Run) { r.samples = append(r.samples, sample{time.Since(s.began), work, boot}) })
	}
}
