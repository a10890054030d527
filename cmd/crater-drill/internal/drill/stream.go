package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// stream is the agent's log, as workers and crater's watcher write it.
type stream struct {
	agent *rig.Agent
	// transcript has every record but the chatter.
	transcript rig.Buffer

	mu  sync.Mutex
	err error // why the container stopped reading
}

// Write takes one record.
func (s *stream) Write(record []byte) (int, error) {
	s.send(record)
	return s.transcript.Write(record)
}

// send waits for a slow engine, as crater's own write would, and drops what an agent that
// has ended did not read.
func (s *stream) send(records []byte) {
	const maxWaits = int(2 * time.Minute / rig.AgentWriteLimit)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Every step of a worker is logged first, so this holds them all while the agent is stopped.
	for waits := 1; len(records) > 0 && s.err == nil && s.agent.Await() == nil; waits++ {
		n, err := s.agent.Write(records)
		records = records[n:]
		if waits == maxWaits || !errors.Is(err, os.ErrDeadlineExceeded) {
			s.err = err
		}
	}
}

// failure reports that the log lacks a part of the workload.
func (s *stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil && s.agent.Await() == nil {
		return fmt.Errorf("the agent's container stopped reading its log: %w", s.err)
	}
	return nil
}

// startChatter writes length's worth of harmless build output at rate bytes a
// second, or less if stop comes first. It goes straight to the agent's log, to
// spare the CPU that passing it through a sandbox would take.
func (s *stream) startChatter(ctx context.Context, rate int64, length time.Duration) (stop func()) {
	const pause = 50 * time.Millisecond
	text := "[stdout] " + strings.Repeat("note: this item is never used; ", 32)
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() {
		began := time.Now()
		for due := time.Duration(0); due < length && ctx.Err() == nil && rig.Sleep(ctx, due-time.Since(began)) == nil; due += pause {
			line := rig.StreamLine(time.Now(), "INFO", "rustwide::cmd", text)
			s.send([]byte(strings.Repeat(line, int(float64(rate)*pause.Seconds())/len(line)+1)))
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}
