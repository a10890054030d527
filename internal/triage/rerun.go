package triage

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxInline is how long a list may be and still go in the command itself.
const maxInline = 4000

var (
	listedCrate = regexp.MustCompile(`^\w[\w.-]*(/[\w.-]+)?$`)
	// plainWord needs no quotes in a command for the bot, and is safe in Markdown.
	plainWord = regexp.MustCompile(`^[\w#+=.,:/-]+$`)
	// flags may hold spaces, and so go in quotes.
	flags = regexp.MustCompile(`^[\w#+=.,:/ -]+$`)
)

// ReadRetryList reads one of crater's own lists.
func ReadRetryList(r io.Reader) (names []string, err error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	for n := 1; lines.Scan(); n++ {
		name := strings.TrimSpace(lines.Text())
		if name != "" && !listedCrate.MatchString(name) {
			return nil, fmt.Errorf("line %d is %.60q: a list has one name or org/repo on each line", n, name)
		}
		names = append(names, name)
	}
	return names, lines.Err()
}

// settings are those of the run, which a re-run must repeat. config.json says more than any log.
type settings struct {
	config
	start, end string
}

func (s *settings) note(p pair, c config) {
	if c.Name != "" {
		s.config = c
	}
	if p.Start == nil || p.End == nil {
		return
	}
	s.start, s.end = cmp.Or(s.start, p.Start.Toolchain), cmp.Or(s.end, p.End.Toolchain)
	s.Name, s.CapLints = cmp.Or(s.Name, p.Experiment), cmp.Or(s.CapLints, p.End.CapLints, p.Start.CapLints)
	// A crate that skips its tests is only built, whatever the experiment.
	if mode := p.End.Job.Mode; s.Mode == "" || mode == "build-and-test" && s.Mode == "build-only" && c.Name == "" {
		s.Mode = mode
	}
}

// botCommand returns the comment that has crater run the list again. inline is false if
// the list is too long for it, and must be given by a URL.
func (s *Summary) botCommand(list []string) (command string, inline bool) {
	word := func(value, otherwise string) string {
		switch {
		case plainWord.MatchString(value):
			return value
		case flags.MatchString(value):
			return `"` + value + `"`
		}
		return otherwise
	}
	run, name := s.settings, "NAME"
	if plainWord.MatchString(run.Name) {
		if name = run.Name + "-retry"; s.runs > 1 {
			name += fmt.Sprint("-", s.runs)
		}
	}
	command = fmt.Sprintf("@craterbot run name=%s start=%s end=%s mode=%s", name, word(run.start, "START"), word(run.end, "END"), word(run.Mode, "MODE"))
	if run.CapLints != "" && run.CapLints != "forbid" { // which is the default
		command += " cap-lints=" + word(run.CapLints, "LEVEL")
	}
	if run.Requirement != "" {
		command += " requirement=" + word(run.Requirement, "REQUIREMENT")
	}
	if run.IgnoreBlacklist {
		command += " ignore-blacklist=true"
	}
	crates := "list:" + strings.Join(list, ",")
	if inline = len(crates) <= maxInline; !inline {
		crates = "URL"
	}
	return command + " crates=" + crates, inline
}
