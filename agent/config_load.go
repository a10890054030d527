package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
)

// DefaultConfigPath is read when it exists and no other file is named.
const DefaultConfigPath = "/etc/crater-sidecar/config.toml"

const maxConfigSize = 1 << 20

// Overrides are settings that beat the file. Zero fields change nothing.
type Overrides struct {
	Workspace  string
	StateDir   string
	DockerHost string
	Containerd string
	Listen     string
	Logs       []string
	// Webhooks replace the file's receivers with receivers of the json format.
	Webhooks []string
	DryRun   *bool
}

// LoadConfig returns the defaults, changed by the file at path and then by
// over. With an empty path it reads DefaultConfigPath, if there is one. An
// error names the file, the line and the fix.
func LoadConfig(path string, over Overrides) (Config, error) {
	cfg := defaultConfig()
	file := configFile{path: cmp.Or(path, DefaultConfigPath)}
	text, err := readConfig(file.path)
	if err != nil && (path != "" || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, fmt.Errorf("read configuration: %w", err)
	}
	if err := file.decode(text, &cfg); err != nil {
		return Config{}, err
	}
	file.override(&cfg, over)
	cfg.fillIn()

	var errs []error
	for _, p := range cfg.problems() {
		errs = append(errs, file.locate(p))
	}
	if len(errs) > 0 {
		return Config{}, errors.Join(errs...)
	}
	for _, p := range []*string{&cfg.Workspace.Path, &cfg.StateDir} {
		if *p, err = filepath.Abs(*p); err != nil {
			return Config{}, err
		}
	}
	return cfg, nil
}

// readConfig returns the file as UTF-8, whatever its byte-order mark says.
func readConfig(path string) ([]byte, error) {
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
		if c.Docker.Host != none {
			c.Logs = []string{"docker:" + c.Docker.Agent}
		}
	}
	for i := range c.Alerts {
		a := &c.Alerts[i]
		a.Format = cmp.Or(a.Format, alert.JSON)
		a.MinSeverity = cmp.Or(a.MinSeverity, incident.Warning)
		a.Name = cmp.Or(a.Name, fmt.Sprintf("%s-%d", a.Format, i+1))
	}
}

// configFile remembers where each setting came from.
type configFile struct {
	path  string
	lines map[string]int    // by key, such as "workspace.low" or "alert.0.url"
	flags map[string]string // keys that a flag or the environment replaced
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
	set("listen", "--listen", &c.Listen, over.Listen)
	if len(over.Logs) > 0 {
		c.Logs, f.flags["logs"] = over.Logs, "--log"
	}
	if len(over.Webhooks) > 0 {
		c.Alerts = nil
		for i, url := range over.Webhooks {
			c.Alerts = append(c.Alerts, alertConfig{URL: url})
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

var listIndex = regexp.MustCompile(`\.\d+`)

func (f *configFile) locate(p problem) error {
	if flag, ok := f.flags[p.key]; ok {
		return FlagError{Flag: flag, Problem: p.text}
	}
	table := p.key[:max(strings.LastIndex(p.key, "."), 0)]
	// A lone [alert] is taken as a list of one, and has no index.
	line := cmp.Or(f.lines[p.key], f.lines[p.other], f.lines[table],
		f.lines[listIndex.ReplaceAllString(p.key, "")], f.lines[listIndex.ReplaceAllString(table, "")], 1)
	return fmt.Errorf("%s:%d: %s: %s", f.path, line, listIndex.ReplaceAllString(p.key, ""), p.text)
}

var wrongType = regexp.MustCompile(`cannot (?:decode|store) (?:TOML |an? )?(.+?) in(?:to)? .*?(\S+)$`)

// pasted are what a web page or a word processor leaves, and TOML refuses.
const pasted = "\u00a0\u200b\u2018\u2019\u201c\u201d\r"

// decode never quotes a line of the file, since any line may hold a secret.
func (f *configFile) decode(text []byte, c *Config) error {
	f.lines = keyLines(text)
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var errs []error
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			errs = append(errs, fmt.Errorf("%s:%d: unknown key %q: %s", f.path, line, key, suggestKey(key)))
		}
		return errors.Join(errs...)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		message := strings.TrimPrefix(bad.Error(), "toml: ")
		if m := wrongType.FindStringSubmatch(message); m != nil {
			message = "a TOML " + m[1] + " does not fit here: write " + formOf(m[2])
		}
		if strings.Contains(message, "at start of value") {
			message += "; text goes in quotes"
		}
		if lines := bytes.Split(text, []byte("\n")); line <= len(lines) {
			if i := bytes.IndexAny(bytes.TrimSuffix(lines[max(line, 1)-1], []byte("\r")), pasted); i >= 0 {
				r, _ := utf8.DecodeRune(lines[max(line, 1)-1][i:])
				message += fmt.Sprintf("; the line holds %U, so retype it with plain spaces, quotes and line ends", r)
			}
		}
		return fmt.Errorf("%s:%d: %s%s", f.path, line, f.keyAt(line), message)
	}
	if err != nil {
		line := f.firstLineToFail(text, err)
		return fmt.Errorf("%s:%d: %s%s", f.path, line, f.keyAt(line), strings.TrimPrefix(err.Error(), "toml: "))
	}
	return nil
}

// firstLineToFail places an error that the decoder gave no position, as it
// does for a size or a mark that is not in quotes.
func (f *configFile) firstLineToFail(text []byte, cause error) int {
	lines := bytes.SplitAfter(text, []byte("\n"))
	for _, line := range slices.Sorted(maps.Values(f.lines)) {
		if err := toml.Unmarshal(bytes.Join(lines[:line], nil), new(Config)); err != nil && err.Error() == cause.Error() {
			return line
		}
	}
	return 1
}

func formOf(goType string) string {
	switch {
	case goType == "[]string":
		return `a list, like ["a", "b"]`
	case strings.HasPrefix(goType, "[]") || goType == "slice":
		return "each entry under a header with double brackets, like [[alert]]"
	case goType == "bool":
		return "true or false"
	case strings.HasSuffix(goType, "Config") || goType == "struct":
		return "its keys under a header, like [workspace]"
	}
	return "a value in quotes"
}

// keyAt returns "key: " for the key on a line, or nothing.
func (f *configFile) keyAt(line int) string {
	best := ""
	for key, at := range f.lines {
		if at == line && (best == "" || key < best) {
			best = key
		}
	}
	if best == "" {
		return ""
	}
	return listIndex.ReplaceAllString(best, "") + ": "
}

// keyLines maps each key and table to its line, as far as the text parses.
func keyLines(text []byte) map[string]int {
	lines, entries := map[string]int{}, map[string]int{}
	var parser unstable.Parser
	parser.Reset(text)
	table := ""
	for parser.NextExpression() {
		node := parser.Expression()
		var parts []string
		line := 0
		for it := node.Key(); it.Next(); {
			parts = append(parts, string(it.Node().Data))
			line = parser.Shape(it.Node().Raw).Start.Line
		}
		key := strings.Join(parts, ".")
		switch node.Kind {
		case unstable.ArrayTable:
			entries[key]++
			key += "." + strconv.Itoa(entries[key]-1)
			table = key + "."
		case unstable.Table:
			table = key + "."
		default:
			key = table + key
		}
		lines[key] = line
	}
	return lines
}

// suggestKey names the key that was probably meant, or else the choices.
func suggestKey(key string) string {
	known := keysOf(reflect.TypeFor[Config](), "")
	dot := strings.LastIndex(key, ".") + 1
	nearest := slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(key, a) - levenshtein.ComputeDistance(key, b)
	})
	if levenshtein.ComputeDistance(strings.ToLower(key), nearest) <= 2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	var siblings []string
	for _, k := range known {
		table, name, nested := strings.Cut(k, ".")
		switch {
		case k == key[dot:]:
			return "move it above the first [table]"
		case nested && name == key[dot:]:
			return fmt.Sprintf("move it under [%s]", table)
		case nested && table+"." == key[:dot]:
			siblings = append(siblings, name)
		case !nested && dot == 0:
			siblings = append(siblings, k)
		}
	}
	return "remove it, or use one of: " + strings.Join(siblings, ", ")
}

func keysOf(t reflect.Type, prefix string) []string {
	var keys []string
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if name == "" {
			continue
		}
		keys = append(keys, prefix+name)
		inner := field.Type
		if inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			keys = append(keys, keysOf(inner, prefix+name+".")...)
		}
	}
	return keys
}
