package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	sampleEvery = 10 * time.Millisecond
	// settleTime lets the daemon judge the last lines of the log.
	settleTime = 2 * time.Second
	// runLimit ends a run that hangs. One takes well under a minute.
	runLimit = 10 * time.Minute
)

// span is a stretch of a run.
type span struct{ from, to time.Duration }

func (a span) overlaps(b span) bool { return a.from < b.to && b.from < a.to }

type sample struct {
	at         time.Duration
	work, boot rig.Usage
}

// job is one crate on one toolchain, as it really went.
type job struct {
	rig.Result
	flaw rig.Flaw
	// during covers the crate's two jobs.
	during  span
	outcome outcome
}

// Run is one workload under one policy in one scenario.
type Run struct {
	scenario, policy string
	seed             uint64

	jobs      []job
	samples   []sample
	purges    []time.Duration
	outage    span
	took      time.Duration
	stalled   time.Duration
	refetched int64

	// These are set only under the sidecar.
	diagnosis *Diagnosis
	alerts    int
}

func (r Run) name() string { return fmt.Sprintf("%s-%s-seed%d", r.scenario, r.policy, r.seed) }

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
			s.note("update the agent", s.update(ctx, w.sandbox()))
			s.caches.RUnlock()
		}
		if err := s.workThrough(ctx, w, tasks, done, t.scenario.faults); err != nil {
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

// hearSidecar stops the daemon and scores what it recorded.
func (s *shift) hearSidecar(ctx context.Context) error {
	if s.sidecar == nil {
		return nil
	}
	// A job ends, for a reader of the stream, when its worker takes another crate.
	for id := range workers {
		s.stream.say("INFO", watcherModule, fmt.Sprintf("worker-%d processing crate next%[1]d-1.0.0", id))
	}
	if err := rig.Sleep(ctx, settleTime); err != nil {
		return err
	}
	if err := s.sidecar.Stop(); err != nil {
		return fmt.Errorf("the daemon did not end cleanly: %w\n%s", err, s.sidecar.Output())
	}
	incidents, err := s.sidecar.Incidents(ctx)
	if err != nil {
		return err
	}
	s.run.diagnosis, s.run.alerts = score(s.run.jobs, incidents), len(s.receiver.Events())
	return nil
}

// keep saves what is needed to explain a run's figures.
func (s *shift) keep(ctx context.Context, dir string) error {
	files := map[string]string{"stream.log": s.stream.transcript.String(), "notes.log": s.notes.String()}
	for _, j := range s.run.jobs {
		if j.outcome != good {
			files[fmt.Sprintf("%s-%s-%s.log", j.outcome, j.Crate.Name, j.Worker)] = j.Output
		}
	}
	for _, m := range s.run.samples {
		files["disks.tsv"] += fmt.Sprintf("%s\t%.3f\t%.3f\n", s.began.Add(m.at).UTC().Format("15:04:05.000"), m.work.Share(), m.boot.Share())
	}
	var err error
	if s.sidecar != nil {
		files["daemon.log"] = s.sidecar.Output()
		files["incidents.jsonl"], err = s.sidecar.Run(ctx, "incidents", "--json")
	}
	err = errors.Join(err, os.MkdirAll(dir, 0o755))
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return err
}
