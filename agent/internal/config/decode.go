package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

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

// pasted are what a web page or a word processor leaves, and TOML refuses.
const pasted = "\u00a0\u200b\u2018\u2019\u201c\u201d\r"

// decode never quotes a line of the file, since any line may hold a secret.
func (f *configFile) decode(text []byte, c *Config) error {
	f.lines = keyLines(text)
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var errs []error
		usable := true
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			errs = append(errs, fmt.Errorf("%s:%d: unknown key %q: %s", f.path, line, key, suggestKey(key)))
			usable = usable && aboutReporting(key)
		}
		if usable {
			f.skipped = errs
			return nil
		}
		return errors.Join(errs...)
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		message := strings.TrimPrefix(bad.Error(), "toml: ") + formOf(f.keyAt(line))
		if lines := bytes.Split(text, []byte("\n")); line <= len(lines) {
			if i := bytes.IndexAny(bytes.TrimSuffix(lines[max(line, 1)-1], []byte("\r")), pasted); i >= 0 {
				r, _ := utf8.DecodeRune(lines[max(line, 1)-1][i:])
				message += fmt.Sprintf("; the line holds %U, so retype it with plain spaces, quotes and line ends", r)
			}
		}
		return f.errorAt(line, message)
	}
	if err != nil {
		return f.errorAt(f.firstLineToFail(text), strings.TrimPrefix(err.Error(), "toml: "))
	}
	return nil
}

// firstLineToFail places an error that the decoder gave no position, as it
// does for a size or a mark that is not in quotes.
func (f *configFile) firstLineToFail(text []byte) int {
	lines := bytes.SplitAfter(text, []byte("\n"))
	for _, line := range slices.Sorted(maps.Values(f.lines)) {
		err := toml.Unmarshal(bytes.Join(lines[:line], nil), new(Config))
		if _, placed := errors.AsType[*toml.DecodeError](err); err != nil && !placed { // as for a list cut in two
			return line
		}
	}
	return 1
}

func (f *configFile) errorAt(line int, message string) error {
	if key := f.keyAt(line); key != "" {
		message = key + ": " + message
	}
	return fmt.Errorf("%s:%d: %s", f.path, line, message)
}

// keyAt returns the key on a line, or nothing.
func (f *configFile) keyAt(line int) string {
	best := ""
	for key, at := range f.lines {
		if at == line && (best == "" || key < best) {
			best = key
		}
	}
	return listIndex.ReplaceAllString(best, "")
}
