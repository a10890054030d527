package watcher

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	stdinSource   = "-"
	dockerPrefix  = "docker:"
	journalPrefix = "journal:"
)

var (
	containerName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
	unitName      = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9:_.@\\-]*$`)
)

// ValidateSource reports whether source is a well-formed entry of
// FollowOptions.Sources. What it names need not exist yet.
func ValidateSource(source string) error {
	if name, ok := strings.CutPrefix(source, dockerPrefix); ok {
		if !containerName.MatchString(name) {
			return fmt.Errorf("%q names no container: write it like docker:crater-agent", source)
		}
		return nil
	}
	if unit, ok := strings.CutPrefix(source, journalPrefix); ok {
		if !unitName.MatchString(unit) {
			return fmt.Errorf("%q names no unit: write it like journal:crater-agent", source)
		}
		return nil
	}
	if strings.TrimSpace(source) == "" || strings.ContainsRune(source, 0) {
		return errors.New("a log source is empty: give a file, folder or glob, docker:NAME, journal:UNIT or -")
	}
	if strings.Contains(source, "://") {
		return fmt.Errorf("%q is a URL: give a file, folder or glob, docker:NAME, journal:UNIT or -", source)
	}
	if _, err := filepath.Match(source, ""); err != nil {
		return fmt.Errorf("%q is not a valid glob: close its [ or escape it with a backslash", source)
	}
	return nil
}
