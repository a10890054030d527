package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

const (
	// settleTime lets the daemon judge the last lines of the log.
	settleTime = 2 * time.Second
	// deliveryLimit outlasts the daemon's longest wait between two tries.
	deliveryLimit = 40 * time.Second
)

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
	delivering, cancel := context.WithTimeout(ctx, deliveryLimit)
	defer cancel()
	s.note("wait for alerts", rig.Poll(delivering, func() bool {
		queued, err := s.sidecar.Queued(delivering)
		return queued == 0 || err != nil
	}))
	if err := s.sidecar.Stop(); err != nil {
		return fmt.Errorf("the daemon did not end cleanly: %w\n%s", err, s.sidecar.Output())
	}
	incidents, err := s.sidecar.Incidents(ctx)
	if err != nil {
		return err
	}
	s.run.diagnosis, s.run.alerts = score(s.run.jobs, incidents), len(s.receiver.Events())
	for _, incident := range incidents {
		if _, ok := s.receiver.Find(func(e rig.Event) bool { return e.Incident.ID == incident.ID }); !ok {
			s.run.unheard++
		}
	}
	return nil
}

// keep saves what is needed to explain a run's figures.
func (s *shift) keep(ctx context.Context, dir string) error {
	files := map[string]string{"stream.log": s.stream.transcript.String(), "notes.log": s.notes.String()}
	for _, j := range s.run.jobs {
		if j.outcome != good || j.retried() {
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
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
