package drill

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// stalledStream has an agent that reads nothing, and a write that is too large for its pipe.
func stalledStream(t *testing.T) (s *stream, engine *rig.Engine, sent <-chan struct{}) {
	t.Helper()
	rigtest.Need(t, "nsenter")
	rigtest.Check(t, rig.NeedCargo())
	engine = rigtest.Engine(t, rig.EngineOptions{})
	s = &stream{agent: rigtest.Agent(t, engine, rig.AgentOptions{Workspace: t.TempDir(), Tools: true})}
	rigtest.Docker(t, engine, "pause", s.agent.Name)
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.send([]byte(strings.Repeat(strings.Repeat("x", 999)+"\n", 1000) + "the last line\n"))
	}()
	return s, engine, done
}

func TestASlowEngineDelaysTheLogAndLosesNoneOfIt(t *testing.T) {
	t.Parallel()
	s, engine, sent := stalledStream(t)
	time.Sleep(rig.AgentWriteLimit + 2*time.Second)
	rigtest.Docker(t, engine, "unpause", s.agent.Name)
	<-sent
	if err := s.failure(); err != nil {
		t.Fatal(err)
	}
	var log []byte
	rigtest.Eventually(t, "the last line", func() bool {
		log, _ = os.ReadFile(s.agent.LogPath())
		return strings.Contains(string(log), "the last line")
	})
	if lines := strings.Count(string(log), "\n"); lines != 1001 {
		t.Errorf("the log has %d lines, want 1001", lines)
	}
}

func TestAWriteThatAnUpdateCutsOffIsNoFailure(t *testing.T) {
	t.Parallel()
	s, engine, sent := stalledStream(t)
	time.Sleep(time.Second)
	rigtest.Docker(t, engine, "kill", s.agent.Name)
	<-sent
	if err := s.agent.Replace(t.Context(), rig.AgentImage); err != nil {
		t.Fatal(err)
	}
	if err := s.failure(); err != nil {
		t.Error(err)
	}
}
