// Package config reads and checks the settings.
package config

import (
	"os"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/mark"
)

// None turns off the workspace, the syslog, or the Docker or containerd socket.
const None = "none"

// DefaultStateDir holds the ledger unless state_dir says otherwise.
const DefaultStateDir = "/var/lib/crater-sidecar"

// Config holds every setting. Get one from Load; docs/reference.md
// describes the keys.
type Config struct {
	StateDir   string             `toml:"state_dir" json:"state_dir"`
	Logs       []string           `toml:"logs" json:"logs"`
	Syslog     string             `toml:"syslog" json:"syslog"`
	Host       string             `toml:"host" json:"host"`
	Listen     string             `toml:"listen" json:"listen"`
	DryRun     bool               `toml:"dry_run" json:"dry_run"`
	Workspace  workspaceConfig    `toml:"workspace" json:"workspace"`
	Docker     dockerConfig       `toml:"docker" json:"docker"`
	Hold       holdConfig         `toml:"hold" json:"hold"`
	Contain    containConfig      `toml:"contain" json:"contain"`
	Fence      fenceConfig        `toml:"fence" json:"fence"`
	Stuck      stuckConfig        `toml:"stuck" json:"stuck"`
	Ledger     ledgerConfig       `toml:"ledger" json:"ledger"`
	Archive    archiveConfig      `toml:"archive" json:"archive"`
	Alerts     []alertConfig      `toml:"alert,omitempty" json:"alert,omitempty"`
	Signatures []crater.Signature `toml:"signature,omitempty" json:"signature,omitempty"`
}

// Disk holds the settings that each disk has.
type Disk struct {
	High    mark.Mark `toml:"high" json:"high"`
	Low     mark.Mark `toml:"low" json:"low"`
	HoldAt  mark.Mark `toml:"hold_at" json:"hold_at"`
	Reserve size      `toml:"reserve" json:"reserve"`
	MinAge  duration  `toml:"min_age" json:"min_age"`
}

type workspaceConfig struct {
	Path string `toml:"path" json:"path"`
	Disk
}

type dockerConfig struct {
	Host       string `toml:"host" json:"host"`
	Containerd string `toml:"containerd" json:"containerd"`
	Agent      string `toml:"agent" json:"agent"`
	Disk
	Images        ImagePolicy `toml:"images" json:"images"`
	Keep          []string    `toml:"keep" json:"keep"`
	SandboxImages []string    `toml:"sandbox_images" json:"sandbox_images"`
	TrimLogs      bool        `toml:"trim_logs" json:"trim_logs"`
	LogLimit      size        `toml:"log_limit" json:"log_limit"`
}

// ImagePolicy says which images may be removed.
type ImagePolicy string

// The policies.
const (
	// CraterImages are superseded sandbox and agent images, and dangling ones.
	CraterImages ImagePolicy = "crater"
	// UnusedImages are all that nothing needs, and the build cache.
	UnusedImages ImagePolicy = "unused"
)

type holdConfig struct {
	Enabled bool     `toml:"enabled" json:"enabled"`
	Limit   duration `toml:"limit" json:"limit"`
}

type containConfig struct {
	Enabled bool `toml:"enabled" json:"enabled"`
}

type fenceConfig struct {
	Enabled bool   `toml:"enabled" json:"enabled"`
	Unit    string `toml:"unit" json:"unit"`
}

type stuckConfig struct {
	Command []string `toml:"command" json:"command"`
	After   duration `toml:"after" json:"after"`
}

type ledgerConfig struct {
	MaxAge  duration `toml:"max_age" json:"max_age"`
	MaxSize size     `toml:"max_size" json:"max_size"`
}

type archiveConfig struct {
	URL        string `toml:"url" json:"url"`
	Endpoint   string `toml:"endpoint" json:"endpoint"`
	Region     string `toml:"region" json:"region"`
	RoleARN    string `toml:"role_arn" json:"role_arn"`
	TokenFile  string `toml:"token_file" json:"token_file"`
	AccessKey  string `toml:"access_key" json:"access_key"`
	Secret     string `toml:"secret,omitempty" json:"secret,omitempty"`
	SecretFile string `toml:"secret_file" json:"secret_file"`
	// mistake is a line of the table that could not be read, which makes the table unusable.
	mistake string
}

type alertConfig struct {
	Name        string            `toml:"name,omitempty" json:"name,omitempty"`
	URL         string            `toml:"url,omitempty" json:"url,omitempty"`
	URLFile     string            `toml:"url_file,omitempty" json:"url_file,omitempty"`
	Format      alert.Format      `toml:"format" json:"format"`
	MinSeverity incident.Severity `toml:"min_severity" json:"min_severity"`
	Secret      string            `toml:"secret,omitempty" json:"secret,omitempty"`
	SecretFile  string            `toml:"secret_file,omitempty" json:"secret_file,omitempty"`
	User        string            `toml:"user,omitempty" json:"user,omitempty"`
	Channel     string            `toml:"channel,omitempty" json:"channel,omitempty"`
	Topic       string            `toml:"topic,omitempty" json:"topic,omitempty"`
	// formatOmitted reports that Format is only the default.
	formatOmitted bool
	// mistake is as in archiveConfig.
	mistake string
}

// defaultConfig is right for a host that rust-lang/simpleinfra sets up.
func defaultConfig() Config {
	host, _ := os.Hostname() // an unnamed host is still protected
	minAge := duration{10 * time.Minute}
	return Config{
		StateDir: DefaultStateDir,
		Syslog:   "/var/log/syslog",
		Host:     host,
		Workspace: workspaceConfig{
			Path: "/var/lib/crater-agent-workspace",
			Disk: Disk{
				High: mark.Percent(75), Low: mark.Percent(65), HoldAt: mark.Percent(95),
				Reserve: size{64 << 20}, MinAge: minAge,
			},
		},
		Docker: dockerConfig{
			Host:       "unix:///var/run/docker.sock",
			Containerd: "/run/containerd/containerd.sock",
			Agent:      "crater-agent",
			Disk: Disk{
				High: mark.Percent(80), Low: mark.Percent(70), HoldAt: mark.Percent(98),
				Reserve: size{256 << 20}, MinAge: minAge,
			},
			Images:        CraterImages,
			Keep:          []string{},
			SandboxImages: []string{"ghcr.io/rust-lang/crates-build-env/*", "rustops/crates-build-env*"},
			TrimLogs:      true,
			LogLimit:      size{256 << 20},
		},
		Hold:    holdConfig{Enabled: true, Limit: duration{90 * time.Second}},
		Contain: containConfig{Enabled: true},
		Fence:   fenceConfig{Enabled: true, Unit: "crater-agent"},
		Stuck:   stuckConfig{Command: []string{}, After: duration{30 * time.Minute}},
		Ledger:  ledgerConfig{MaxAge: duration{30 * 24 * time.Hour}, MaxSize: size{64 << 20}},
	}
}

// Redacted returns c with every secret and webhook URL hidden.
func (c Config) Redacted() Config {
	const hidden = "(hidden)"
	alerts := make([]alertConfig, len(c.Alerts))
	for i, a := range c.Alerts {
		if a.URL != "" {
			a.URL = hidden
		}
		if a.Secret != "" {
			a.Secret = hidden
		}
		alerts[i] = a
	}
	c.Alerts = alerts
	if c.Archive.Secret != "" {
		c.Archive.Secret = hidden
	}
	// An address is refused if keys are written into it.
	if c.Archive.URL != "" && archive.CheckURL(c.Archive.URL) != nil {
		c.Archive.URL = hidden
	}
	if c.Archive.Endpoint != "" && archive.CheckEndpoint(c.Archive.Endpoint) != nil {
		c.Archive.Endpoint = hidden
	}
	// A command's arguments may carry a token.
	if len(c.Stuck.Command) > 1 {
		c.Stuck.Command = []string{c.Stuck.Command[0], hidden}
	}
	return c
}
