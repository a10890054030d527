// Package monitoring_test checks the rules and the dashboard, and the daemon
// against a real Prometheus and Alertmanager.
package monitoring_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rigtest.Check(t, err)
	return string(text)
}

func ruleNames(t *testing.T) []string {
	var names []string
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "rules.yml"), -1) {
		names = append(names, match[1])
	}
	if len(names) == 0 {
		t.Fatal("found no rule")
	}
	return names
}

func TestRuleCases(t *testing.T) {
	rigtest.Need(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "rules.yml"}, {"test", "rules", "rules_test.yml"}} {
		if out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

func TestEveryRuleHasACaseAndNamesItsRunbookEntry(t *testing.T) {
	for _, name := range ruleNames(t) {
		for path, text := range map[string]string{
			"rules.yml":      "runbook: docs/runbook.md#" + strings.ToLower(name) + "\n",
			"rules_test.yml": "- alertname: " + name + "\n",
		} {
			if !strings.Contains(read(t, path), text) {
				t.Errorf("%s lacks %q", path, text)
			}
		}
	}
}

func TestEveryRuleHasARunbookHeading(t *testing.T) {
	const runbook = "../docs/runbook.md"
	if !rig.Exists(runbook) {
		rigtest.Skip(t, runbook+" is missing")
	}
	for _, name := range ruleNames(t) {
		if !regexp.MustCompile("(?m)^#+ `?" + name + "`?$").MatchString(read(t, runbook)) {
			t.Errorf("the runbook has no heading %s", name)
		}
	}
}

func TestEveryRuleHasADescriptionAndNamesItsHost(t *testing.T) {
	for _, rule := range strings.Split(read(t, "rules.yml"), "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		if !strings.Contains(rule, `description: "`) {
			t.Errorf("%s has no description", name)
		}
		if ofTheFleet := name == "CraterSidecarAbsent" || name == "CraterHostsFencedEarly"; !ofTheFleet && (!strings.Contains(rule, hostNames) || !strings.Contains(rule, "$labels.host")) {
			t.Errorf("%s does not name its host as the daemon does", name)
		}
	}
}
