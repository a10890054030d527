package agent

import (
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func TestAPruneWithNoDaemonKeepsNoListOfRemovals(t *testing.T) {
	link := daemonLink{cfg: config.Config{StateDir: t.TempDir()}}
	if _, err := link.exchange(t.Context()); err == nil {
		t.Fatal("a daemon answered")
	}
	link.add(incident.Action{Kind: incident.GitDB, What: "cargo-home/git/db/a-0"})
	if len(link.removed) > 0 {
		t.Errorf("it keeps %q", link.removed)
	}
}
