package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const module = "github.com/crater-sidecar/crater-sidecar/"

// mayImport lists, for a package and those below it, what else of the module it
// may import. Data moves one way: see docs/contributing.md.
var mayImport = map[string][]string{
	"internal/kmsg":      {},
	"internal/rustwide":  {},
	"internal/plaintext": {},
	"internal/crater":    {},
	"internal/jsonlog":   {},
	"internal/engine":    {"internal/jsonlog"},
	"probes":             {"internal/engine", "internal/kmsg"},

	"watcher":                   {"internal/jsonlog"},
	"watcher/internal/logline":  {},
	"watcher/internal/phrase":   {},
	"watcher/internal/position": {},
	"watcher/internal/unpack":   {},
	"watcher/internal/classify": {"watcher/internal/logline", "watcher/internal/phrase"},
	"watcher/internal/parse":    {"watcher/internal/logline", "watcher/internal/position", "watcher/internal/classify"},
	"watcher/internal/source": {
		"internal/engine", "internal/jsonlog",
		"watcher/internal/logline", "watcher/internal/position", "watcher/internal/unpack",
	},

	"agent/internal/tree":      {},
	"agent/internal/cargolock": {},
	"internal/mark":            {"probes"},
	"agent/internal/plan":      {"probes", "internal/mark"},
	"internal/incident":        {"probes"},
	"internal/describe":        {"probes", "internal/incident"},
	"internal/alert":           {"probes", "internal/incident", "internal/describe"},
	"internal/tally":           {"internal/incident"},
	"internal/pause":           {},
	"internal/page":            {},
	"internal/archive":         {"internal/incident", "internal/tally"},
	"internal/fleet":           {"internal/incident", "internal/tally", "internal/archive", "internal/page"},
	// The ledger stores the outbox, and so knows what a message is.
	"agent/internal/ledger": {"watcher", "internal/incident", "internal/alert", "internal/archive", "internal/status"},
	"agent/internal/prune": {
		"probes", "watcher", "internal/engine", "internal/jsonlog",
		"internal/incident", "agent/internal/plan", "agent/internal/tree", "agent/internal/cargolock", "agent/internal/process",
	},

	// Guard and judge cannot see the tracker, and so cannot read an incident back.
	"agent/internal/tracker/condition": {"probes", "watcher", "internal/incident"},
	"agent/internal/effect":            {"watcher", "internal/incident", "agent/internal/plan", "agent/internal/tracker/condition"},
	"agent/internal/guard":             {"probes", "watcher", "internal/incident", "agent/internal/plan", "agent/internal/tracker/condition", "agent/internal/effect", "agent/internal/snapshot"},
	"agent/internal/judge":             {"probes", "watcher", "internal/incident", "agent/internal/tracker/condition", "agent/internal/effect", "agent/internal/snapshot"},
	"agent/internal/tracker":           {"probes", "watcher", "internal/incident", "agent/internal/effect"},

	"agent/internal/snapshot": {"probes", "internal/incident", "agent/internal/plan"},
	"agent/internal/account":  {"probes", "internal/incident", "internal/tally", "agent/internal/snapshot"},
	"agent/internal/process":  {},
	"agent/internal/trial":    {"probes", "internal/engine", "internal/incident", "agent/internal/process"},
	"agent/internal/running":  {"probes", "internal/tally", "internal/engine", "internal/incident", "agent/internal/plan", "agent/internal/process", "agent/internal/snapshot", "agent/internal/tree"},
	"agent/internal/usage":    {"probes", "watcher", "internal/incident", "agent/internal/plan", "agent/internal/process", "agent/internal/prune", "agent/internal/snapshot", "agent/internal/tree"},
	"internal/config":         {"watcher", "internal/incident", "internal/mark", "internal/alert", "internal/archive"},
	"internal/status":         {"probes", "watcher", "internal/incident", "internal/alert", "internal/archive", "internal/tally"},
	"agent": {
		"probes", "watcher", "internal/engine", "internal/kmsg",
		"internal/incident", "internal/alert", "internal/archive", "internal/config", "internal/status", "internal/tally", "internal/describe",
	},
	"systemd": {},
	"cmd/crater-sidecar": {
		"agent", "probes", "watcher", "systemd",
		"internal/incident", "internal/alert", "internal/archive", "internal/config", "internal/status", "internal/triage", "internal/fleet", "internal/page", "internal/describe",
	},
	"internal/triage": {"internal/incident", "internal/page"},

	// The drill knows the daemon only as a binary, so it cannot share its mistakes.
	"internal/rig":     {},
	"cmd/crater-drill": {"internal/rig"},
	"e2e":              {},
	"monitoring":       {},
	"compat":           {},
	"vm":               {},
}

// leaves import nothing of the module, and any part may import them.
var leaves = []string{"internal/rustwide", "internal/plaintext", "internal/crater", "internal/pause"}

func within(pkg, top string) bool { return strings.HasPrefix(pkg+"/", top+"/") }

// ruleOf returns the nearest key of mayImport, or nothing. Each part of the
// agent needs its own.
func ruleOf(pkg string) (top string) {
	for key := range mayImport {
		if within(pkg, key) && len(key) > len(top) && (key != "agent" || pkg == key) {
			top = key
		}
	}
	return top
}

func TestImportsGoOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-tags", "vm", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	rigtest.Check(t, err)
	checked := map[string]bool{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module)
		top := ruleOf(pkg)
		if top == "" {
			t.Errorf("%s has no rule", pkg)
			continue
		}
		checked[top] = true
		for _, path := range fields[1:] {
			if dep, ours := strings.CutPrefix(path, module); ours && !within(dep, top) && !slices.Contains(leaves, dep) && !slices.Contains(mayImport[top], dep) {
				t.Errorf("%s imports %s", pkg, dep)
			}
		}
	}
	if len(checked) != len(mayImport) {
		t.Errorf("some rules name no package: only %v were checked", checked)
	}
}
