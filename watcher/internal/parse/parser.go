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
	// Untrusted reports that this is a job's log. A failed job's ends with
	// what the crate printed, with no prefix, which could pass for an agent's lines.
	Untrusted bool `json:"untrusted,omitempty"`
	// Stamped is the time in the last prefix that had one.
	Stamped time.Time `json:"stamped,omitzero"`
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

	// logged is when the source says that the current line was written.
	logged         time.Time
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
func (p *Parser) Line(at time.Time, line []byte) {
	p.logged = at
	p.Reader.Line(line, p.record)
	if p.workersChanged {
		p.publish()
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
			p.stamp, p.Stamped = append(p.stamp[:0], rec.Stamp...), rec.Time()
		}
		// Other users of rustwide log in the same format, one build at a time.
		if !p.InStream && (p.live() || logline.HasPrefix(rec.Target, "crater::runner")) {
			p.enterStream()
		}
	}
	s := &p.classifiedLine
	p.Classifier.Classify(p.rules, rec, s)
	p.noteMiss(s)
	if p.InStream {
		p.Stream.add(p, s)
	} else if !s.Plain() || rec.Voice < logline.Stdout || !p.JobLog.Prefixed || p.JobLog.Job.Current.Listening() {
		p.JobLog.add(p, s)
	}
}

// enterStream hands over what was read before the log showed itself to be an
// agent's.
func (p *Parser) enterStream() {
	p.InStream = true
	l := &p.JobLog
	switch t := l.Job; {
	case t.Crate != "":
		l.end(p)
	case l.holdsTail(p):
		t.Line = p.Reader.Lines
		p.Stream.Unattributed = append(p.Stream.Unattributed, &unattributedFailure{Job: t, Last: p.now(), Closed: true})
	}
	p.Stream.Partial = p.Stream.Partial || l.Prefixed
	*l = jobLog{}
}

// now returns when the current line was logged.
func (p *Parser) now() time.Time {
	switch {
	case !p.logged.IsZero():
		return p.logged
	case p.InStream && !p.Stamped.IsZero():
		return p.Stamped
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
	p.publish()
}

// Overflowed reports that jobs were judged early, to stay within MaxInFlight.
func (p *Parser) Overflowed() bool { return p.Stream.overflowed }

// report passes on a job, and returns its ID, or nothing if it was not passed on. f has what
// the job does not: its Candidates, Sandbox and Replaces.
func (p *Parser) report(t *jobState, f crater.Finding) string {
	c, job := t.Explain(), t.names(p.source)
	if !p.live() && !p.InStream {
		c, job.Doubt, job.Mentions = t.Current.Weigh(c)
	}
	job.Attempts, job.Candidates = t.Attempts, f.Candidates
	job.Cause, job.Area, job.Blame = c.Cause, c.Area, c.Blame
	job.Evidence, job.Path, job.GitDependency = c.Evidence, c.Path, c.Git
	if p.live() {
		f.Job, f.At, f.Killed, f.Guessed = job, c.At, c.Killed, c.Guessed
		return p.sendFinding(t, f)
	}
	job.Mode = t.Mode
	if name := t.Current.Packages.FailedDependency(); name != "" && job.Cause != crater.CauseNone && name != job.RetryName() {
		job.FailedDependency = name
	}
	p.emit(job)
	return "reported"
}

// attempt counts one more attempt at a job.
func (p *Parser) attempt(t *jobState, start attemptLine) {
	t.Mode, t.Experiment = start.mode, start.experiment
	t.Attempts++
	if t.Attempts == 1 && p.live() {
		p.listener.Job(t.Experiment)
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

func (t *jobState) retry(p *Parser) {
	t.Retry(p.now)
	t.TicksLeft = 0
}

// tick counts down, and reports whether the job has just become due.
func (t *jobState) tick() bool {
	if t.TicksLeft == 0 {
		return false
	}
	t.TicksLeft--
	return t.TicksLeft == 0
}

// names returns the job without its outcome.
func (t *jobState) names(source string) crater.Job {
	return crater.Job{Source: source, Crate: t.Crate, Toolchain: t.Toolchain, Experiment: t.Experiment, Worker: t.Worker}
}
