package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// DefaultPath is read when it exists and no other file is named.
const DefaultPath = "/etc/crater-sidecar/config.toml"

const maxConfigSize = 1 << 20

// Overrides are settings that beat the file. Zero fields change nothing.
type Overrides struct {
	Workspace  string
	StateDir   string
	DockerHost string
	Containerd string
	Syslog     string
	Listen     string
	Archive    string
	Logs       []string
	// Webhooks replace the file's receivers with receivers of the json format.
	Webhooks []string
	DryRun   *bool
}

// Load returns the defaults, changed by the file at path and then by
// over. With an empty path it reads DefaultPath, if there is one. An
// error names the file, the line and the fix. Beside a ReportingError, the result can be used.
func Load(path string, over Overrides) (Config, error) {
	file := configFile{path: cmp.Or(path, DefaultPath)}
	text, err := readText(file.path)
	if err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, fmt.Errorf("read configuration: %w", err)
	}
	cfg, err := file.decode(text)
	if err != nil {
		return Config{}, err
	}
	file.override(&cfg, over)
	cfg.fillIn()

	errs, usable := file.skipped, true
	for _, p := range cfg.problems() {
		_, typed := file.flags[p.key]
		errs, usable = append(errs, file.locate(p)), usable && aboutReporting(p.key) && !typed
	}
	if !usable {
		return Config{}, errors.Join(errs...)
	}
	paths := []*string{&cfg.StateDir}
	if cfg.Workspace.Path != None {
		paths = append(paths, &cfg.Workspace.Path)
	}
	for _, p := range paths {
		if *p, err = filepath.Abs(*p); err != nil {
			return Config{}, err
		}
	}
	if len(errs) > 0 {
		return cfg, ReportingError{errors.Join(errs...)}
	}
	return cfg, nil
}

// ReportingError holds mistakes that are all in the tables of receivers or of the archive. The
// host can still be protected.
type ReportingError struct{ error }

// readText returns the file as UTF-8, whatever its byte-order mark says.
func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxConfigSize+1))
	if len(text) > maxConfigSize {
		return nil, fmt.Errorf("%s is over 1 MiB, so it is not a configuration file", path)
	}
	return text, err
}

// fillIn sets the defaults that depend on other settings.
func (c *Config) fillIn() {
	if strings.HasPrefix(c.Docker.Host, "/") {
		c.Docker.Host = "unix://" + c.Docker.Host
	}
	c.Docker.Containerd = strings.TrimPrefix(c.Docker.Containerd, "unix://")
	if c.Logs == nil {
		c.Logs = []string{}
		if c.Docker.Host != None {
			c.Logs = []string{"docker:" + c.Docker.Agent}
		}
	}
	for i := range c.Alerts {
		a := &c.Alerts[i]
		a.Format, a.formatOmitted = cmp.Or(a.Format, alert.JSON), a.Format == ""
		a.MinSeverity = cmp.Or(a.MinSeverity, incident.Warning)
		a.Name = cmp.Or(a.Name, fmt.Sprintf("%s-%d", a.Format, i+1))
	}
}

// configFile remembers where each setting came from.
type configFile struct {
	path  string
	lines map[string]int    // by key, such as "workspace.low" or "alert.0.url"
	flags map[string]string // keys that a flag or the environment replaced
	// skipped holds the mistakes that decode has passed over.
	skipped []error
}

func (f *configFile) override(c *Config, over Overrides) {
	f.flags = map[string]string{}
	set := func(key, flag string, field *string, value string) {
		if value != "" {
			*field, f.flags[key] = value, flag
		}
	}
	set("workspace.path", "--workspace", &c.Workspace.Path, over.Workspace)
	set("state_dir", "--state-dir", &c.StateDir, over.StateDir)
	set("docker.host", "--docker-host", &c.Docker.Host, over.DockerHost)
	set("docker.containerd", "--containerd", &c.Docker.Containerd, over.Containerd)
	set("syslog", "--syslog", &c.Syslog, over.Syslog)
	set("listen", "--listen", &c.Listen, over.Listen)
	set("archive.url", "--archive", &c.Archive.URL, over.Archive)
	if len(over.Logs) > 0 {
		c.Logs, f.flags["logs"] = over.Logs, "--log"
	}
	if len(over.Webhooks) > 0 {
		c.Alerts = nil
		for i, url := range over.Webhooks {
			a := alertConfig{URL: url, Format: alert.JSON}
			if format := alert.FormatOf(url); format != "" {
				a.mistake = fmt.Sprintf("--webhook sends json, which a chat's webhook refuses: use an [[alert]] table with format = %q", format)
			}
			c.Alerts = append(c.Alerts, a)
			f.flags[fmt.Sprintf("alert.%d.url", i)] = "--webhook"
		}
	}
	if over.DryRun != nil {
		c.DryRun = *over.DryRun
	}
}

// FlagError is a bad value in Overrides, as opposed to one in the file.
type FlagError struct{ Flag, Problem string }

func (e FlagError) Error() string { return e.Flag + ": " + e.Problem }
