package systemd_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

var (
	defaultLine = regexp.MustCompile(`(?m)^#(\w+ = )`)
	exampleLine = regexp.MustCompile(`(?m)^#   (\S)`)
)

func shippedConfig(t *testing.T) string {
	text, err := os.ReadFile("package/config.toml")
	rigtest.Check(t, err)
	return string(text)
}

func load(t *testing.T, text string) config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.toml")
	rigtest.Check(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load(path, config.Overrides{})
	rigtest.Check(t, err)
	return cfg
}

// effective returns all the settings that a file leads to.
func effective(t *testing.T, text string) string {
	t.Helper()
	out, err := toml.Marshal(load(t, text))
	rigtest.Check(t, err)
	return string(out)
}

func TestShippedConfigShowsTheDefaults(t *testing.T) {
	shipped := shippedConfig(t)
	for name, text := range map[string]string{"as shipped": shipped, "uncommented": defaultLine.ReplaceAllString(shipped, "$1")} {
		if diff := cmp.Diff(effective(t, ""), effective(t, text)); diff != "" {
			t.Errorf("%s (-built in +file):\n%s", name, diff)
		}
	}
}

// keys lists a file's keys, each after its table's header.
func keys(text string) map[string]bool {
	found, table := map[string]bool{}, ""
	for _, match := range regexp.MustCompile(`(?m)^(?:(\[.*\])|(\w+) = )`).FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			table = match[1]
		} else {
			found[table+match[2]] = true
		}
	}
	return found
}

func TestShippedConfigShowsEveryKey(t *testing.T) {
	text := exampleLine.ReplaceAllString(defaultLine.ReplaceAllString(shippedConfig(t), "$1"), "$1")
	if cfg := load(t, text); len(cfg.Alerts) != 1 || len(cfg.Signatures) != 1 {
		t.Errorf("the examples give %d receivers and %d signatures", len(cfg.Alerts), len(cfg.Signatures))
	}
	shown := keys(text)
	for key := range keys(effective(t, "")) {
		if !shown[key] {
			t.Errorf("the file does not show %s", key)
		}
	}
}
