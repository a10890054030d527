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

// tickInterval is the time between two calls of Sink.Tick.
const tickInterval = 250 * time.Millisecond

// Sink takes the lines of one log. It is all that a source knows of the parser.
type Sink interface {
	// Line takes a line without its newline. at is zero if the source has no times.
	Line(at time.Time, text []byte)
	// Peek shows an unfinished line that has stopped growing. It will come
	// again through Line.
	Peek(at time.Time, partial []byte)
	// Tick lets time pass, and Pending reports whether the sink wants more ticks.
	Tick()
	Pending() bool
	// Unreported reports a failure that has been read and not yet passed on.
	Unreported() bool
	// CaughtUp says that the lines so far were logged before the first start.
	CaughtUp()
	// SawStart says that the log was read from its start, though Begin was told otherwise.
	SawStart()
	// Lost says that lines are missing before the next.
	Lost()
	End()
	// Interleaved reports whether the log goes on in the next file of its name.
	Interleaved() bool
	// Save returns what Begin needs to carry on from the last line.
	Save() position.Parser
}

// Output takes all that one source finds. Neither it nor its sinks are called
// by two goroutines at once.
type Output interface {
	// Begin returns the sink for a log, restored from state if that is not nil.
	// Otherwise origin is the same whenever the same lines are read again, and
	// midway reports that the log's start will not be read.
	Begin(log, origin string, state position.Parser, midway bool) Sink
	// Gap says that what was logged from then until now may be missing.
	Gap(from time.Time, reason string)
	// SetProblem says why the source cannot be read, or with nil that it can.
	SetProblem(error)
	// SetUnread says whether the source holds lines, or may, that have not been read.
	SetUnread(bool)
	// Moved says that the position has changed.
	Moved()
	// Full reports that Send should be called before more is read.
	Full() bool
	// Send passes on what is due, and reports whether more will be. save returns
	// nil for a source that cannot resume.
	Send(save func() *position.Source) (waiting bool)
	// Flush is Send without the wait.
	Flush(save func() *position.Source)
	// SendProblem passes on a changed problem, and nothing else.
	SendProblem()
}
