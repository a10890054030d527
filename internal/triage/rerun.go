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

// ReadRetryList adds the crates of one of crater's own lists.
func (s *Summary) ReadRetryList(r io.Reader) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	for n := 1; lines.Scan(); n++ {
		name := strings.TrimSpace(lines.Text())
		if name != "" && !listedCrate.MatchString(name) {
			return fmt.Errorf("line %d is %.60q: a list has one name or org/repo on each line", n, name)
		}
		s.AddRetry(name)
	}
	return lines.Err()
}

// BotCommand returns the comment that has crater run the list again. inline is false if
// the list is too long for it, and must be given by a URL.
func (s *Summary) BotCommand(list []string, start, end string) (command string, inline bool) {
	word := func(value, otherwise string) string {
		switch {
		case plainWord.MatchString(value):
			return value
		case flags.MatchString(value):
			return `"` + value + `"`
		}
		return otherwise
	}
	crates := "list:" + strings.Join(list, ",")
	if inline = len(crates) <= maxInline; !inline {
		crates = "URL"
	}
	name := "NAME"
	if plainWord.MatchString(s.Experiment) {
		name = s.Experiment + "-retry"
	}
	return fmt.Sprintf("@craterbot run name=%s start=%s end=%s mode=%s crates=%s", name, word(start, "START"), word(end, "END"), cmp.Or(s.Mode, "MODE"), crates), inline
}
