package drill

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// stream is the agent's log, as workers and crater's watcher write it.
type stream struct {
	engine *rig.Engine
	agent  *rig.Agent
	// transcript has every record but the chatter.
	transcript rig.Buffer

	mu   sync.Mutex
	down bool  // no container reads, so records are dropped
	err  error // why a container that runs stopped reading
}

// Write takes one record.
func (s *stream) Write(record []byte) (int, error) {
	s.send(string(record))
	return s.transcript.Write(record)
}

func (s *stream) send(records string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.down && s.err == nil {
		_, s.err = s.agent.Write([]byte(records))
	}
}

// stalled reports that the log lacks a part of the workload through no failed update.
func (s *stream) stalled() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return fmt.Errorf("the agent's container stopped reading its log: %w", s.err)
	}
	return nil
}

func (s *stream) say(level, module, text string) {
	_, _ = s.Write([]byte(rig.StreamLine(time.Now(), level, module, text))) // a Buffer cannot fail
}

// chatter writes about size bytes of harmless build output, at up to 16 MB/s,
// or less if ctx ends first.
func (s *stream) chatter(ctx context.Context, size int64) {
	const linesAtOnce, pause = 64, 4 * time.Millisecond
	line := rig.StreamLine(time.Now(), "INFO", "rustwide::cmd", "[stdout] "+strings.Repeat("note: this item is never used; ", 32))
	block := strings.Repeat(line, linesAtOnce)
	for ; size > 0 && rig.Sleep(ctx, pause) == nil; size -= int64(len(block)) {
		s.send(block)
	}
}

func (s *stream) replaceAgent(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.agent.Replace(ctx, rig.AgentImage)
	if err != nil {
		// The old container may have outlived the attempt.
		running, _ := s.engine.Docker(ctx, "inspect", "--format", "{{.State.Running}}", s.agent.Name)
		s.down = running != "true"
		return err
	}
	s.down = false
	return nil
}
