package main

import (
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/status"
)

func TestStatusSaysWhichStepsNeedDocker(t *testing.T) {
	var s screen
	if !strings.Contains(s.fence(), "needs Docker") || !strings.Contains(s.contain()[0], "needs Docker") {
		t.Errorf("without Docker: got %q and %q", s.fence(), s.contain())
	}
	if s.Engines = []status.EngineStatus{{Resource: incident.DockerEngine}}; s.fence() != "disabled" {
		t.Errorf("with Docker: got %q", s.fence())
	}
}

func TestTheListOfIncidentsLeavesTheReserveOutOfWhatWasFreed(t *testing.T) {
	totals := []incident.Total{{Kind: incident.Reserve, Bytes: 10 << 20}, {Kind: incident.ContainerLog, Bytes: 160 << 20}}
	if got := incidentTable([]incident.Incident{{FreedBytes: 170 << 20, Totals: totals}}, false); !strings.Contains(got, "160 MiB") {
		t.Errorf("got %s", got)
	}
}
