package config

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func loadText(t *testing.T, text string, over Overrides) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.toml")
	rigtest.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path, over)
}

func TestBadConfigurationNamesFileLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"\n[workspace]\nhihg = \"70%\"":                      `c.toml:3: unknown key "workspace.hihg": did you mean "workspace.high"?`,
		"[docker]\nstate_dir = \"/x\"":                       `c.toml:2: unknown key "docker.state_dir": move it above the first [table]`,
		"[hold]\nfence.enabled = false":                      `write it as "enabled" under [fence]`,
		"[workspace]\nreserve = \"lots\"":                    `c.toml:2: workspace.reserve: "lots" is not a size: write a number and a unit`,
		"[workspace]\nreserve = \"1,5GiB\"":                  `c.toml:2: workspace.reserve: "1,5GiB" is not a size`,
		"[workspace]\nhigh = 75":                             `c.toml:2: workspace.high: `,
		"[workspace]\nhigh = \"60%\"":                        `c.toml:2: workspace.low: the low mark (65%) is above the high mark (60%)`,
		"[docker]\nhigh = \"9GiB free\"\nlow = \"1GB free\"": `c.toml:3: docker.low: the low mark`,
		"[docker]\nmin_age = \"10\"":                         `c.toml:2: docker.min_age: "10" is not a span of time`,
		"[docker]\nimages = \"all\"":                         `c.toml:2: docker.images: "all" is not a policy: write "crater" or "unused"`,
		"host =\u00a0\"a\"":                                  `the line holds U+00A0, so retype it`,
		"logs = \"docker:x\"":                                `; write a list, like ["a", "b"]`,
		"[hold]\nlimit = \"5m\"":                             `c.toml:2: hold.limit: must be from "1s" to "100s"`,
		"[alert]\nurl = \"a/s3cret\"":                        `c.toml:2: alert.url: is not a web address`,
		"[[alert]]\nurl = \"a/s3cret\"":                      `c.toml:2: alert.url: is not a web address`,
		"[[alert]]\nurl = https://a/s3cret":                  `text goes in quotes`,
		"[[alert]]\nurl = \"http://a\"\nformat = \"irc\"":    `c.toml:3: alert.format: `,
		"[[signature]]\nphrase = \"out of luck\"":            `c.toml:1: signature: `,
	} {
		_, err := loadText(t, text, Overrides{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gives: %v\nwant: %s", text, err, want)
		}
	}
}

func TestConfigurationReadsTheSameHoweverItWasSaved(t *testing.T) {
	const text = "logs = []\n[workspace]\nhigh = \"20GiB free\"\nlow = \"30GiB free\"\n"
	want, err := loadText(t, text, Overrides{})
	rigtest.Check(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	rigtest.Check(t, err)
	printed, err := toml.Marshal(want)
	rigtest.Check(t, err)
	for name, text := range map[string]string{"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text, "UTF-16": wide, "by config": string(printed)} {
		if got, err := loadText(t, text, Overrides{}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: error %v\ngot  %+v\nwant %+v", name, err, got, want)
		}
	}
}

func TestOverridesBeatTheFileAndAreBlamedForTheirOwnFaults(t *testing.T) {
	cfg, err := loadText(t, "[workspace]\npath = \"/file\"", Overrides{Workspace: "/flag", DockerHost: None})
	if err != nil || cfg.Workspace.Path != "/flag" || len(cfg.Logs) != 0 {
		t.Errorf("got %+v, error %v", cfg, err)
	}
	_, err = loadText(t, "", Overrides{Webhooks: []string{"s3cret"}})
	if flag, ok := errors.AsType[FlagError](err); !ok || flag.Flag != "--webhook" || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v", err)
	}
}

func TestSecretsComeFromCredentialsAndAreNeverShown(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("CREDENTIALS_DIRECTORY", dir)
	rigtest.Check(t, os.WriteFile(filepath.Join(dir, "hook"), []byte("https://example.org/s3cret\n"), 0o600))
	cfg, err := loadText(t, "[stuck]\ncommand = [\"curl\", \"s3cret\"]\n[[alert]]\nurl_file = \"hook\"\n[[alert]]\nurl = \"https://a/s3cret\"\nsecret = \"s3cret\"", Overrides{})
	rigtest.Check(t, err)
	if receivers := Receivers(cfg); receivers[0].URL != "https://example.org/s3cret" {
		t.Errorf("got %v: %s", receivers, receivers[0].Problem)
	}
	shown, err := json.Marshal(cfg.Redacted())
	if err != nil || strings.Contains(string(shown), "s3cret") || cfg.Alerts[1].Secret != "s3cret" {
		t.Errorf("shown as %s, error %v", shown, err)
	}
}

// documentedKeys returns the full name of each key that the manual lists under
// the heading of its table, and of each table.
func documentedKeys(manual string) (keys []string) {
	heading, quoted := regexp.MustCompile(`^###? (?:\[+(\w+)\]+|(Top level))?`), regexp.MustCompile("`(\\w+)`")
	prefix, inTable := "", false
	for line := range strings.Lines(manual) {
		if m := heading.FindStringSubmatch(line); m != nil {
			prefix, inTable = "", m[1] != "" || m[2] != ""
			if m[1] != "" {
				keys, prefix = append(keys, m[1]), m[1]+"."
			}
		} else if cells := strings.Split(line, "|"); inTable && len(cells) > 2 {
			for _, name := range quoted.FindAllStringSubmatch(cells[1], -1) {
				keys = append(keys, prefix+name[1])
			}
		}
	}
	return keys
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference.md")
	rigtest.Check(t, err)
	want, got := slices.Sorted(maps.Keys(keyTypes())), documentedKeys(string(manual))
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("keys (-in the code +in the manual):\n%s", diff)
	}
}

func TestAMistakeInOneReceiverOrTheArchiveSpoilsThatAlone(t *testing.T) {
	const good = "[[alert]]\nurl = \"https://a\"\n"
	for _, line := range []string{`secret_fiel = "x"`, "channel = 123", "topic = true\nuser = 1"} {
		cfg, err := loadText(t, "dry_run = true\n"+good+good+line+"\n[workspace]\npath = \"/w\"", Overrides{})
		if _, usable := errors.AsType[ReportingError](err); !usable || !cfg.DryRun || cfg.Workspace.Path != "/w" {
			t.Fatalf("%s: got %+v, error %v", line, cfg, err)
		}
		if r := Receivers(cfg); r[0].Problem != "" || !strings.Contains(r[1].Problem, "c.toml:6: ") {
			t.Errorf("%s: the problems are %q and %q", line, r[0].Problem, r[1].Problem)
		}
	}
	for _, table := range []string{`ulr = "s3://b"`, "endpont = \"https://a\"\nurl = \"s3://b\"", "url = 3"} {
		cfg, _ := loadText(t, "[archive]\n"+table, Overrides{})
		if s := ArchiveSettings(cfg); s.Store != nil || s.URL == "" || !strings.Contains(s.Problem, "c.toml:2: ") {
			t.Errorf("%s: got %+v", table, s)
		}
	}
}

func TestASettingOfTheHostIsNeverPassedOver(t *testing.T) {
	for _, text := range []string{"[[alert]]\nurl = \"https://a\"\ndry_run = true", "[archive]\nenabled = false", "[archive]\n[workspace\npath = \"/w\"", "[archive.x]\npath = 1"} {
		_, err := loadText(t, text, Overrides{})
		if _, usable := errors.AsType[ReportingError](err); usable || err == nil {
			t.Errorf("%q gives: %v", text, err)
		}
	}
}

func TestKeysWrittenIntoAnAddressAreNotShown(t *testing.T) {
	cfg, err := loadText(t, "[archive]\nurl = \"s3://k:s3cret@b\"\nendpoint = \"https://k:s3cret@a\"", Overrides{})
	if shown, _ := json.Marshal(cfg.Redacted()); err == nil || strings.Contains(string(shown)+err.Error(), "s3cret") {
		t.Errorf("shown as %s, error %v", shown, err)
	}
}

func TestAReceiverIsNeverTakenForAnotherFormat(t *testing.T) {
	hook := filepath.Join(t.TempDir(), "hook")
	rigtest.Check(t, os.WriteFile(hook, []byte("https://hooks.slack.com/services/T/B/s3cret\n"), 0o600))
	const url = "url = \"https://a/s3cret\"\n"
	for table, want := range map[string]string{
		url + "user = \"u\"\nchannel = \"c\"\nsecret = \"s3cret\"":                      `channel: is not used by "json", the default format: add format = "zulip", or remove the key`,
		url + "user = \"u\"\nsecret = \"s3cret\"":                                       `add format = "alertmanager" or "zulip"`,
		url + "format = \"slack\"\nchannel = \"c\"":                                     `channel: is not used by the format "slack": remove the key, or write format = "zulip"`,
		url + "format = \"discord\"\nsecret_file = \"f\"":                               `secret_file: is not used by the format "discord"`,
		url + "format = \"alertmanager\"\ntopic = \"t\"":                                `topic: is not used by the format "alertmanager"`,
		`url = "https://hooks.slack.com/services/T/B/s3cret"`:                           `format = "slack"`,
		`url = "https://Discord.com/api/v10/webhooks/1/s3cret"`:                         `format = "discord"`,
		`url = "https://example.zulipchat.com"`:                                         `format = "zulip"`,
		`url = "https://a/api/v1/external/x?api_key=s3cret"`:                            `format = "zulip"`,
		`url = "https://a.zulipchat.com/api/v1/external/slack_incoming?api_key=s3cret"`: `format = "slack"`,
		`url_file = "` + hook + `"`:                                                     `format = "slack"`,

		url + "secret = \"s3cret\"": "",
		url + "format = \"alertmanager\"\nuser = \"u\"\nsecret = \"s3cret\"": "",
		`url = "https://hooks.slack.com/triggers/T/1/s3cret"`:                "",
		"format = \"json\"\nurl = \"https://discord.com/api/webhooks/1/s\"":  "",
	} {
		cfg, err := loadText(t, "[[alert]]\n"+url+"[[alert]]\n"+table, Overrides{})
		if _, usable := errors.AsType[ReportingError](err); err != nil && !usable {
			t.Fatalf("%s: %v", table, err)
		}
		r := Receivers(cfg)
		if got := r[1].Problem; r[0].Problem != "" || !strings.Contains(got, want) || (got == "") != (want == "") || strings.Contains(got, "s3cret") {
			t.Errorf("%s\ngives %q and %q, want %q", table, r[0].Problem, got, want)
		}
	}
}

func TestAChatsWebhookAsAFlagSpoilsThatReceiverAlone(t *testing.T) {
	cfg, err := loadText(t, "", Overrides{Webhooks: []string{"https://a", "https://hooks.slack.com/services/T/B/s3cret"}})
	rigtest.Check(t, err)
	if r := Receivers(cfg); r[0].Problem != "" || !strings.Contains(r[1].Problem, `[[alert]] table with format = "slack"`) {
		t.Errorf("the problems are %q and %q", r[0].Problem, r[1].Problem)
	}
}
