package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

var (
	listIndex = regexp.MustCompile(`\.\d+`)
	setsAKey  = regexp.MustCompile(`^\s*[^\s\[].*=`)
)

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

// decode passes over a line that spoils only a receiver or the archive, and marks that table.
// It never quotes a line of the file, since any line may hold a secret.
func (f *configFile) decode(text []byte) (Config, error) {
	f.lines = keyLines(text)
	lines := bytes.SplitAfter(text, []byte("\n"))
	var skipped []lineError
	for {
		c := defaultConfig()
		mistakes := f.decodeStrictly(bytes.Join(lines, nil), &c)
		if len(mistakes) == 0 {
			for _, m := range skipped {
				c.markUnusable(f.indexedKeyAt(m.line), m.Error())
				f.skipped = append(f.skipped, m)
			}
			return c, nil
		}
		var errs []error
		usable := true
		for _, m := range mistakes {
			errs = append(errs, m)
			if usable = usable && f.spoilsOnlyReporting(m.line) && setsAKey.Match(lines[m.line-1]); usable {
				lines[m.line-1] = []byte("\n")
			}
		}
		if !usable {
			return Config{}, errors.Join(errs...)
		}
		skipped = append(skipped, mistakes...)
	}
}

// lineError is a mistake on one line.
type lineError struct {
	error
	line int
}

// spoilsOnlyReporting is false for a key such as dry_run that has slipped under a receiver's
// table, since the host must not run without it.
func (f *configFile) spoilsOnlyReporting(line int) bool {
	key := f.keyAt(line)
	_, name, nested := strings.Cut(key, ".")
	for known := range keyTypes() {
		if !aboutReporting(known) && (known == name || strings.HasSuffix(known, "."+name)) {
			return false
		}
	}
	return nested && aboutReporting(key)
}

// markUnusable takes a key such as "alert.0.url". A lone [alert] has no index.
func (c *Config) markUnusable(key, mistake string) {
	table, rest, _ := strings.Cut(key, ".")
	index, _, _ := strings.Cut(rest, ".")
	if i, _ := strconv.Atoi(index); table == "alert" && i < len(c.Alerts) {
		c.Alerts[i].mistake = cmp.Or(c.Alerts[i].mistake, mistake)
	} else if table == "archive" {
		c.Archive.mistake = cmp.Or(c.Archive.mistake, mistake)
	}
}

func (f *configFile) decodeStrictly(text []byte, c *Config) (mistakes []lineError) {
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			mistakes = append(mistakes, lineError{fmt.Errorf("%s:%d: unknown key %q: %s", f.path, line, key, suggestKey(key)), line})
		}
		return mistakes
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
		return []lineError{f.errorAt(line, message)}
	}
	if err != nil {
		return []lineError{f.errorAt(f.firstLineToFail(text), strings.TrimPrefix(err.Error(), "toml: "))}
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

func (f *configFile) errorAt(line int, message string) lineError {
	if key := f.keyAt(line); key != "" {
		message = key + ": " + message
	}
	return lineError{fmt.Errorf("%s:%d: %s", f.path, line, message), line}
}

// keyAt returns the key on a line, or nothing.
func (f *configFile) keyAt(line int) string {
	return listIndex.ReplaceAllString(f.indexedKeyAt(line), "")
}

func (f *configFile) indexedKeyAt(line int) string {
	best := ""
	for key, at := range f.lines {
		if at == line && (best == "" || key < best) {
			best = key
		}
	}
	return best
}
