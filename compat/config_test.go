package compat

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// everyKey is copied into a release's folder when that is recorded. It is only
// ever loaded, never run.
const everyKey = `state_dir = "/srv/sidecar"
logs = ["docker:agent", "journal:crater.service", "/srv/logs/*.txt", "-"]
host = "agent-1"
listen = "127.0.0.1:9812"
dry_run = true

[workspace]
path = "/srv/workspace"
high = "70%"
low = "60.5%"
hold_at = "2GiB free"
reserve = "1.5GB"
min_age = "1h30m"

[docker]
host = "/srv/docker.sock"
containerd = "unix:///srv/containerd.sock"
agent = "agent"
high = "20GiB free"
low = "30GiB free"
hold_at = "97%"
reserve = "0"
min_age = "2d"
images = "unused"
keep = ["debian:*"]
sandbox_images = ["example.org/sandbox/*"]
trim_logs = false
log_limit = "100MiB"

[hold]
enabled = false
limit = "45s"

[contain]
enabled = false

[fence]
enabled = false
unit = "agent.service"

[archive]
url = "s3://records/prod"
endpoint = "https://s3.example.org"
region = "us-west-1"
access_key = "EXAMPLEKEYID"
secret_file = "archive-key"

[stuck]
command = ["true", "argument"]
after = "45m"

[ledger]
max_age = "7d"
max_size = "8MiB"

[[alert]]
url = "https://example.org/json"
secret = "not-a-secret"

[[alert]]
name = "chat"
url = "https://example.org/zulip"
format = "zulip"
min_severity = "info"
secret_file = "zulip-key"
user = "bot@example.org"
channel = "infra"
topic = "crater"

[[alert]]
url_file = "slack-url"
format = "slack"
min_severity = "critical"

[[alert]]
url = "https://example.org/discord"
format = "discord"

[[alert]]
url = "https://example.org/alertmanager"
format = "alertmanager"

[[signature]]
phrase = "pool is out of space"
cause = "disk-full"
area = "docker"
blame = "host"
`

func configValues(t *testing.T, cfg config.Config) facts {
	t.Helper()
	text, err := json.Marshal(cfg)
	rigtest.Check(t, err)
	values := facts{}
	values.addValues(t, "config", text)
	return values
}

func loadConfig(t *testing.T, path string) facts {
	t.Helper()
	cfg, err := config.Load(path, config.Overrides{})
	rigtest.Check(t, err)
	return configValues(t, cfg)
}

func TestConfigDefaults(t *testing.T) {
	t.Parallel()
	today := loadConfig(t, os.DevNull)
	if host, _ := os.Hostname(); slices.Contains(today["config.host"], strconv.Quote(host)) {
		today["config.host"] = []string{"the host's name"}
	}
	eachRelease(t, func(t *testing.T, r release) { r.check(t, "config-defaults.txt", today) })
}

func TestConfigWithEveryKey(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, r release) {
		if recording() {
			r.write(t, "config.toml", []byte(everyKey))
		}
		today := loadConfig(t, r.path("config.toml"))
		if recording() {
			requireEveryKey(t, today)
		}
		r.check(t, "config-values.txt", today)
	})
}

// requireEveryKey fails unless values moves each key away from its default.
func requireEveryKey(t *testing.T, values facts) {
	t.Helper()
	index, defaults, changed := regexp.MustCompile(`\[\d+\]`), loadConfig(t, os.DevNull), map[string]bool{}
	for name := range values {
		if !slices.Equal(values[name], defaults[name]) {
			changed[index.ReplaceAllString(name, "")] = true
		}
	}
	var full config.Config
	fill(reflect.ValueOf(&full).Elem())
	for name := range configValues(t, full) {
		// The one archive cannot have both secret and secret_file.
		if key := index.ReplaceAllString(name, ""); !changed[key] && key != "config.archive.secret" {
			t.Fatalf("everyKey does not set %s: add it, with a value that is not the default", key)
		}
	}
}
