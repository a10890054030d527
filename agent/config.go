package agent

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/config"
)

// DefaultConfigPath is read when it exists and no other file is named.
const DefaultConfigPath = config.DefaultPath

type (
	// Config holds every setting. Get one from LoadConfig; docs/reference.md
	// describes the keys.
	Config = config.Config
	// Overrides are settings that beat the file. Zero fields change nothing.
	Overrides = config.Overrides
	// FlagError is a bad value in Overrides, as opposed to one in the file.
	FlagError = config.FlagError
	// ReportingError holds mistakes that are all in the tables of receivers or of the archive.
	ReportingError = config.ReportingError
)

// LoadConfig returns the defaults, changed by the file at path and then by
// over. With an empty path it reads DefaultConfigPath, if there is one. An
// error names the file, the line and the fix. Beside a ReportingError, the result can be used.
func LoadConfig(path string, over Overrides) (Config, error) { return config.Load(path, over) }

// ParseDuration reads a span of time as the configuration writes it: Go's
// form, such as "1h30m", or days, such as "7d".
func ParseDuration(text string) (time.Duration, error) { return config.ParseDuration(text) }
