package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const module = "github.com/crater-sidecar/crater-sidecar/"

// forbidden lists, for a package and those below it, what it may not depend
// on, however indirectly. Data moves one way: see docs/architecture.md.
var forbidden = map[string][]string{
	"watcher":                {"probes", "agent", "systemd"},
	"probes":                 {"watcher", "agent", "systemd"},
	"internal/engine":        {"watcher", "probes", "agent"},
	"internal/jsonlog":       {"watcher", "probes", "agent", "internal/engine"},
	"systemd":                {"watcher", "probes", "agent"},
	"agent/internal/plan":    {"watcher", "agent/internal/prune", "agent/internal/ledger", "agent/internal/alert"},
	"agent/internal/verdict": {"agent/internal/prune", "agent/internal/ledger", "agent/internal/alert"},
	"agent/internal/book":    {"agent/internal/prune", "agent/internal/ledger", "agent/internal/alert"},
	"agent/internal/prune":   {"agent/internal/verdict", "agent/internal/book", "agent/internal/ledger", "agent/internal/alert"},
	"agent/internal/alert":   {"agent/internal/prune", "agent/internal/ledger"},
	"cmd/crater-sidecar":     {"internal/rig", "cmd/crater-drill"},
	// The drill knows the daemon only as a binary, so it cannot share its mistakes.
	"cmd/crater-drill": {"watcher", "probes", "agent"},
	"internal/rig":     {"watcher", "probes", "agent"},
}

func within(pkg, top string) bool { return strings.HasPrefix(pkg+"/", module+top+"/") }

func TestImportsGoOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	rigtest.Check(t, err)
	checked := map[string]bool{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		for top, others := range forbidden {
			if !within(fields[0], top) {
				continue
			}
			checked[top] = true
			for _, dep := range fields[1:] {
				if slices.ContainsFunc(others, func(other string) bool { return within(dep, other) }) {
					t.Errorf("%s depends on %s", fields[0], dep)
				}
			}
		}
	}
	if len(checked) != len(forbidden) {
		t.Errorf("some rules name no package: only %v were checked", checked)
	}
}
