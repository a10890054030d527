// Package source reads files, containers, the journal and pipes, and passes on
// their lines and gaps. It knows nothing of what the lines mean.
package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// Stdin names standard input.
	Stdin         = "-"
	dockerPrefix  = "docker:"
	journalPrefix = "journal:"
)

var (
	containerName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
	unitName      = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9:_.@\\-]*$`)
)

// Follow reads a source until ctx ends. It resumes from stored, or starts at the
// end of what exists if that is nil.
func Follow(ctx context.Context, source, dockerHost string, stored *position.Source, out Output) {
	var f feed
	if name, ok := strings.CutPrefix(source, dockerPrefix); ok {
		f = dockerFeed{host: dockerHost, name: name}
	} else if unit, ok := strings.CutPrefix(source, journalPrefix); ok {
		f = journalFeed{unit: unit}
	} else if source == Stdin {
		f, stored = pipeFeed{os.Stdin}, nil
	}
	if stored != nil && (f == nil && stored.Files == nil || f != nil && stored.Parser == nil) {
		out.Gap(time.Time{}, position.ErrDamaged.Error()+", so reading starts at the end")
		stored = nil
	}
	if f == nil {
		followFiles(ctx, source, stored, out)
	} else {
		followFeed(ctx, source, stored, out, f)
	}
}

// Validate reports whether source is well formed. What it names need not exist yet.
func Validate(source string) error {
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
