package config

import (
	"fmt"
	"net"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// maxHold keeps a job's wait, with the fetches queued before it, under 120 s.
const maxHold = 100 * time.Second

// problem is a bad setting and its fix. other is a second key to point at
// when key itself is not in the file.
type problem struct{ key, other, text string }

type problems []problem

func (p *problems) add(bad bool, key, text string) {
	if bad {
		*p = append(*p, problem{key: key, text: text})
	}
}

func (p *problems) addErr(key string, err error) {
	if err != nil {
		p.add(true, key, err.Error())
	}
}

func (c Config) problems() problems {
	var p problems
	p.add(c.StateDir == "", "state_dir", "is empty: name a folder, or remove the key")
	p.add(c.Workspace.Path == "", "workspace.path", `is empty: name crater's workspace, write "none", or remove the key`)
	p.add(c.Syslog != None && !filepath.IsAbs(c.Syslog), "syslog", `is not a full path: write one like "/var/log/syslog", or "none"`)
	p.marks("workspace", c.Workspace.Disk)
	p.marks("docker", c.Docker.Disk)
	for _, source := range c.Logs {
		p.addErr("logs", watcher.ValidateSource(source))
		_, isContainer := ContainerOf(source)
		p.add(isContainer && c.Docker.Host == None, "logs",
			fmt.Sprintf(`%q needs Docker, whose host is "none": name an engine, or another log`, source))
	}
	if c.Listen != "" {
		_, _, err := net.SplitHostPort(c.Listen)
		p.add(err != nil, "listen", fmt.Sprintf(`%q is not an address: write one like "127.0.0.1:9812" or ":9812"`, c.Listen))
	}

	d := c.Docker
	scheme, address, _ := strings.Cut(d.Host, "://")
	p.add(d.Host != None && (address == "" || (scheme != "unix" && scheme != "tcp")), "docker.host",
		`is not an engine's address: write one like "unix:///var/run/docker.sock", or "none"`)
	p.add(d.Containerd == "", "docker.containerd", `is empty: name containerd's socket, or write "none"`)
	p.add(d.Agent == "", "docker.agent", "is empty: name the agent's container, or remove the key")
	p.add(d.Images != CraterImages && d.Images != UnusedImages, "docker.images",
		fmt.Sprintf(`%q is not a policy: write "crater" or "unused"`, d.Images))
	p.patterns("docker.keep", d.Keep)
	p.patterns("docker.sandbox_images", d.SandboxImages)

	p.add(c.Hold.Limit.Duration < time.Second || c.Hold.Limit.Duration > maxHold, "hold.limit",
		`must be from "1s" to "100s", so that no job waits over two minutes; to turn the hold off, write enabled = false`)
	p.add(len(c.Stuck.Command) > 0 && c.Stuck.Command[0] == "", "stuck.command", "starts with an empty word: name a program")
	p.add(c.Ledger.MaxAge.Duration < time.Hour, "ledger.max_age", `must be at least "1h"`)
	p.add(c.Ledger.MaxSize.Bytes < 1<<20, "ledger.max_size", `must be at least "1MiB"`)

	p.archive(c.Archive)
	for i, a := range c.Alerts {
		key := fmt.Sprintf("alert.%d.", i)
		p.alert(key, a)
		p.add(slices.ContainsFunc(c.Alerts[:i], func(b alertConfig) bool { return b.Name == a.Name }),
			key+"name", fmt.Sprintf("%q is taken: give each receiver its own name", a.Name))
	}
	for i, s := range c.Signatures {
		p.addErr(fmt.Sprintf("signature.%d", i), s.Validate())
	}
	return p
}

func (p *problems) marks(table string, d Disk) {
	if d.Low.Above(d.High) {
		*p = append(*p, problem{key: table + ".low", other: table + ".high", text: fmt.Sprintf(
			"the low mark (%s) is above the high mark (%s): a prune starts at high and stops at low, so %s.low must leave more space free than %[3]s.high",
			d.Low, d.High, table)})
	}
}

func (p *problems) patterns(key string, patterns []string) {
	for _, pattern := range patterns {
		_, err := path.Match(pattern, "")
		p.add(err != nil || pattern == "", key, fmt.Sprintf(`%q is not an image name or pattern: write one like "postgres:*"`, pattern))
	}
}

func (p *problems) alert(key string, a alertConfig) {
	p.add((a.URL == "") == (a.URLFile == ""), key+"url", "give a receiver either url or url_file")
	p.add(a.Secret != "" && a.SecretFile != "", key+"secret", "give either secret or secret_file, not both")
	if a.URL != "" {
		p.addErr(key+"url", alert.CheckURL(a.URL))
	}
	p.addErr(key+"format", a.Format.Validate())
	p.addErr(key+"min_severity", a.MinSeverity.Validate())
	p.chatWebhook(key, a, a.URL)
	p.unusedKeys(key, a)
	if a.Format == alert.Zulip {
		p.add(a.User == "", key+"user", "Zulip needs the bot's email address here")
		p.add(a.Channel == "", key+"channel", "Zulip needs the channel to post in here")
		p.add(a.Secret == "" && a.SecretFile == "", key+"secret", "Zulip needs the bot's API key in secret or secret_file")
	}
}

// chatWebhook reports a chat's URL that would be sent json only because no format is given.
func (p *problems) chatWebhook(key string, a alertConfig, url string) {
	format := alert.FormatOf(url)
	p.add(a.formatOmitted && format != "", key+"format",
		fmt.Sprintf(`is missing, and the URL is a chat's webhook, which refuses the default, "json": add format = %q`, format))
}

// unusedKeys reports each key that the format would ignore, since another format was probably meant.
func (p *problems) unusedKeys(key string, a alertConfig) {
	if a.Format.Validate() != nil {
		return
	}
	withSecret := []alert.Format{alert.JSON, alert.Alertmanager, alert.Zulip}
	for _, k := range []struct {
		name, value string
		usedBy      []alert.Format
	}{
		{"channel", a.Channel, []alert.Format{alert.Zulip}},
		{"topic", a.Topic, []alert.Format{alert.Zulip}},
		{"user", a.User, []alert.Format{alert.Alertmanager, alert.Zulip}},
		{"secret", a.Secret, withSecret},
		{"secret_file", a.SecretFile, withSecret},
	} {
		if k.value == "" || slices.Contains(k.usedBy, a.Format) {
			continue
		}
		formats := strings.ReplaceAll(strings.Trim(fmt.Sprintf("%q", k.usedBy), "[]"), " ", " or ")
		text := fmt.Sprintf("is not used by the format %q: remove the key, or write format = %s", a.Format, formats)
		if a.formatOmitted {
			text = fmt.Sprintf("is not used by %q, the default format: add format = %s, or remove the key", a.Format, formats)
		}
		p.add(true, key+k.name, text)
	}
}

func (p *problems) archive(a archiveConfig) {
	if a.URL != "" {
		p.addErr("archive.url", archive.CheckURL(a.URL))
	}
	if a.Endpoint != "" {
		p.addErr("archive.endpoint", archive.CheckEndpoint(a.Endpoint))
	}
	p.add(a.RoleARN != "" && a.AccessKey != "", "archive.role_arn", "give either role_arn or access_key, not both")
	p.add(a.RoleARN != "" && !strings.HasPrefix(a.RoleARN, "arn:"), "archive.role_arn", `write one like "arn:aws:iam::111122223333:role/agent"`)
	p.add(a.TokenFile != "" && (a.RoleARN == "" || !filepath.IsAbs(a.TokenFile)), "archive.token_file", "give an absolute path, and role_arn with it")
	p.add(a.Secret != "" && a.SecretFile != "", "archive.secret", "give either secret or secret_file, not both")
	p.add((a.AccessKey == "") != (a.Secret == "" && a.SecretFile == ""), "archive.access_key", "give it together with secret_file, or neither")
}

// aboutReporting reports a key without which the daemon can still protect the host.
func aboutReporting(key string) bool {
	table, _, _ := strings.Cut(key, ".")
	return table == "alert" || table == "archive"
}
