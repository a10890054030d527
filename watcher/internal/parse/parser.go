// Package parse finds the jobs in a job's log or an agent's stream, and gives each
// line to the attempt that it belongs to.
//
// In a job's log, one job follows another (joblog.go). In the stream, workers interleave and
// most lines name no job (stream.go). A fault in such a line waits as an unattributedFailure
// until one of these ties it to a job:
//
//   - the agent says that a task has failed (unattributed.go);
//   - a sandbox's command ends right after it (endings.go);
//   - cargo names the package that failed (packages.go).
//
// What is still in doubt is reported with its candidates, and with its sandbox if one ended
// then. The daemon asks the engine about that sandbox; a saved log has no engine to ask.
package parse

import (
	"bytes"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// parserState is all that a parser knows. Save stores it, so a restart carries
// on exactly where the last run stood.
type parserState struct {
	// Origin tells this log from all others, and makes a line number an ID.
	Origin     string                  `json:"origin"`
	Reader     logline.Reader          `json:"reader"`
	Classifier classify.LineClassifier `json:"classifier,omitzero"`
	JobLog     jobLog                  `json:"job_log,omitzero"`
	Stream     stream                  `json:"stream,omitzero"`
	// InStream reports that the last prefix was an agent's.
	InStream bool `json:"in_stream,omitempty"`
	// Untrusted reports that this is a job's log. A failed job's log ends with
	// what the crate printed, with no prefix, which could pass for an agent's lines.
	Untrusted bool `json:"untrusted,omitempty"`
	// StampedAt is the time in the last prefix that had one.
	StampedAt time.Time `json:"stamped,omitzero"`
	// Sent holds the IDs of the latest findings.
	Sent []string `json:"sent,omitempty"`
}

// Parser turns the lines of one log into jobs. One goroutine owns it.
type Parser struct {
	parserState
	rules  *classify.Rules
	source string
	// Exactly one is set: emit for a saved log, and listener for a live one.
	emit     func(crater.Job)
	listener Listener

	// loggedAt is when the source says that the current line was written.
	loggedAt       time.Time
	stamp          []byte
	workersChanged bool
	// purge is not stored: whoever heard of it forgets it at a restart too.
	purge          crater.PurgeStage
	classifiedLine classify.Line
	record         func(*logline.Record)
}

// New returns a Parser that passes every job of a saved log to emit.
func New(rules *classify.Rules, source string, emit func(crater.Job)) *Parser {
	p := &Parser{rules: rules, source: plaintext.Line(source), emit: emit}
	p.record = p.add
	return p
}

func (p *Parser) live() bool { return p.listener != nil }

// Line reads one line. at is when it was logged, or zero if the source does not know.
func (p *Parser) Line(at time.Time, text []byte) {
	p.loggedAt = at
	p.Reader.Line(text, p.record)
	if p.workersChanged {
		p.sendWorkers()
	}
}

func (p *Parser) add(rec *logline.Record) {
	switch {
	case rec.Style == logline.Job && (rec.Exact || !p.InStream):
		if p.InStream && p.trusted() {
			p.listener.Gap(p.now(), "the agent's stream has a line of a job's log, so its workers are no longer tracked")
			p.listener.SetWorkers([]crater.Worker{})
		}
		p.InStream, p.Untrusted = false, true
	case rec.Style == logline.Agent:
		if !bytes.Equal(rec.Stamp, p.stamp) {
			p.stamp, p.StampedAt = append(p.stamp[:0], rec.Stamp...), rec.Time()
		}
		// Other users of rustwide log in the same format, one build at a time.
		if !p.InStream && (p.live() || logline.HasPrefix(rec.Target, "crater::runner")) {
			p.enterStream()
		}
	}
	line := &p.classifiedLine
	p.Classifier.Classify(p.rules, rec, line)
	p.noteMiss(line)
	if p.InStream {
		p.Stream.add(p, line)
	} else if !line.Plain() || rec.Voice < logline.Stdout || !p.JobLog.Prefixed || p.JobLog.Job.Current.AwaitsCargo() {
		p.JobLog.add(p, line)
	}
}

// enterStream hands over what was read before the log showed itself to be an
// agent's.
func (p *Parser) enterStream() {
	p.InStream = true
	l := &p.JobLog
	switch job := l.Job; {
	case job.Crate != "":
		l.end(p)
	case l.holdsTail(p):
		job.Line = p.Reader.Lines
		p.Stream.Unattributed = append(p.Stream.Unattributed, &unattributedFailure{Job: job, Last: p.now(), Closed: true})
	}
	p.Stream.Midway = p.Stream.Midway || l.Prefixed
	*l = jobLog{}
}

// now returns when the current line was logged.
func (p *Parser) now() time.Time {
	switch {
	case !p.loggedAt.IsZero():
		return p.loggedAt
	case p.InStream && !p.StampedAt.IsZero():
		return p.StampedAt
	case p.live():
		return time.Now()
	}
	return time.Time{}
}

// End reports whatever is still in flight.
func (p *Parser) End() {
	p.Reader.End(p.record)
	p.JobLog.end(p)
	p.Stream.end(p)
	p.sendWorkers()
}

// Overflowed reports that jobs were judged early, to stay within MaxInFlight.
func (p *Parser) Overflowed() bool { return p.Stream.overflowed }

// report passes on a job, and returns its ID, or nothing if it was not passed on. f has what
// the job does not: its Candidates, Sandbox and Replaces.
func (p *Parser) report(state *jobState, f crater.Finding) string {
	c, job := state.Explain(), state.names(p.source)
	if !p.live() && !p.InStream {
		c, job.Doubt, job.Mentions = state.Current.Weigh(c)
	}
	job.Attempts, job.Candidates = state.Attempts, f.Candidates
	job.Cause, job.Area, job.Blame = c.Cause, c.Area, c.Blame
	job.Evidence, job.Path, job.GitDependency = c.Evidence, c.Path, c.Git
	if p.live() {
		f.Job, f.At, f.Killed, f.Guessed = job, c.At, c.Killed, c.Guessed
		return p.sendFinding(state, f)
	}
	job.Mode = state.Mode
	if name := state.Current.Packages.FailedDependency(); name != "" && job.Cause != crater.CauseNone && name != job.RetryName() {
		job.FailedDependency = name
	}
	p.emit(job)
	return "reported"
}

// countAttempt takes the first line of an attempt.
func (p *Parser) countAttempt(job *jobState, start attemptLine) {
	job.Mode, job.Experiment = start.mode, start.experiment
	job.Attempts++
	if job.Attempts == 1 && p.live() {
		p.listener.Job(job.Experiment)
	}
}

// jobState is one job while its log is being read.
type jobState struct {
	Crate      string `json:"crate,omitempty"`
	Toolchain  string `json:"toolchain,omitempty"`
	Experiment string `json:"experiment,omitempty"`
	Worker     string `json:"worker,omitempty"`
	Attempts   int    `json:"attempts,omitempty"`
	// Mode is not stored, since a finding has none.
	Mode string `json:"-"`
	// Line is where the job began, which tells it from every other in its log.
	Line int `json:"line,omitempty"`
	classify.History
	// TicksLeft counts down the ticks until a live failure is reported.
	TicksLeft int `json:"ticks_left,omitempty"`
}

func (job *jobState) retry(p *Parser) {
	job.Retry(p.now)
	job.TicksLeft = 0
}

// tick counts down, and reports whether the job has just become due.
func (job *jobState) tick() bool {
	if job.TicksLeft == 0 {
		return false
	}
	job.TicksLeft--
	return job.TicksLeft == 0
}

// names returns the job without its outcome.
func (job *jobState) names(source string) crater.Job {
	return crater.Job{Source: source, Crate: job.Crate, Toolchain: job.Toolchain, Experiment: job.Experiment, Worker: job.Worker}
}
