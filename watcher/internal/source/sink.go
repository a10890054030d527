package source

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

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
	// CaughtUp says that the lines so far were logged before the first start.
	CaughtUp()
	// SawStart takes back the midway that Begin was given.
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
