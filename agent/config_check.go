package agent

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune/docker"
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
	p.add(c.Workspace.Path == "", "workspace.path", "is empty: name crater's workspace, or remove the key")
	p.marks("workspace", c.Workspace.diskConfig)
	p.marks("docker", c.Docker.diskConfig)
	for _, source := range c.Logs {
		p.addErr("logs", watcher.ValidateSource(source))
		_, isContainer := containerOf(source)
		p.add(isContainer && c.Docker.Host == none, "logs",
			fmt.Sprintf(`%q needs Docker, whose host is "none": name an engine, or another log`, source))
	}
	if c.Listen != "" {
		_, _, err := net.SplitHostPort(c.Listen)
		p.add(err != nil, "listen", fmt.Sprintf(`%q is not an address: write one like "127.0.0.1:9812" or ":9812"`, c.Listen))
	}

	d := c.Docker
	scheme, address, _ := strings.Cut(d.Host, "://")
	p.add(d.Host != none && (address == "" || (scheme != "unix" && scheme != "tcp")), "docker.host",
		`is not an engine's address: write one like "unix:///var/run/docker.sock", or "none"`)
	p.add(d.Containerd == "", "docker.containerd", `is empty: name containerd's socket, or write "none"`)
	p.add(d.Agent == "", "docker.agent", "is empty: name the agent's container, or remove the key")
	p.add(d.Images != docker.CraterImages && d.Images != docker.UnusedImages, "docker.images",
		fmt.Sprintf(`%q is not a policy: write "crater" or "unused"`, d.Images))
	p.patterns("docker.keep", d.Keep)
	p.patterns("docker.sandbox_images", d.SandboxImages)

	p.add(c.Hold.Limit.Duration < time.Second || c.Hold.Limit.Duration > maxHold, "hold.limit",
		`must be from "1s" to "100s", so that no job waits over two minutes; to turn the hold off, write enabled = false`)
	p.add(len(c.Stuck.Command) > 0 && c.Stuck.Command[0] == "", "stuck.command", "starts with an empty word: name a program")
	p.add(c.Ledger.MaxAge.Duration < time.Hour, "ledger.max_age", `must be at least "1h"`)
	p.add(c.Ledger.MaxSize.bytes < 1<<20, "ledger.max_size", `must be at least "1MiB"`)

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

func (p *problems) marks(table string, d diskConfig) {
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
	if a.Format == alert.Zulip {
		p.add(a.User == "", key+"user", "Zulip needs the bot's email address here")
		p.add(a.Channel == "", key+"channel", "Zulip needs the channel to post in here")
		p.add(a.Secret == "" && a.SecretFile == "", key+"secret", "Zulip needs the bot's API key in secret or secret_file")
	}
}

// serviceCredentials is where a command run by hand finds the running service's.
const serviceCredentials = "/run/credentials/crater-sidecar.service"

// CheckSecrets reports a receiver whose files cannot be read, with which the
// daemon would refuse to start.
func (c Config) CheckSecrets() error {
	_, err := c.receivers()
	return err
}

// receivers reads the secrets of every receiver. Only commands that send
// alerts call it, so the others work for users who cannot read the secrets.
func (c Config) receivers() ([]alert.Receiver, error) {
	var out []alert.Receiver
	for _, a := range c.Alerts {
		address, err := readSecret(a.URL, a.URLFile)
		if err == nil {
			err = alert.CheckURL(address)
		}
		if err != nil {
			return nil, fmt.Errorf("alert %s: url_file: %w", a.Name, err)
		}
		secret, err := readSecret(a.Secret, a.SecretFile)
		if err != nil {
			return nil, fmt.Errorf("alert %s: secret_file: %w", a.Name, err)
		}
		receiver := alert.Receiver{
			Name: a.Name, Format: a.Format, MinSeverity: a.MinSeverity,
			URL: address, Secret: secret, User: a.User, Channel: a.Channel, Topic: a.Topic,
		}
		if err := receiver.Validate(); err != nil {
			return nil, fmt.Errorf("alert %s: %w", a.Name, err)
		}
		out = append(out, receiver)
	}
	return out, nil
}

// readSecret returns inline, or else the file's text. A relative file is a
// systemd credential where the service has any, and otherwise lies beside the
// default configuration.
func readSecret(inline, file string) (string, error) {
	if file == "" {
		return inline, nil
	}
	if !filepath.IsAbs(file) {
		credential := filepath.Join(cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), serviceCredentials), file)
		file = filepath.Join(filepath.Dir(DefaultConfigPath), file)
		if _, err := os.Stat(credential); err == nil && filepath.IsAbs(credential) {
			file = credential
		}
	}
	text, err := readConfig(file)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" {
		return "", fmt.Errorf("%s is empty", file)
	}
	return secret, nil
}
