// Package parse finds the jobs in a job's log or an agent's stream, and gives each
// line to the attempt that it belongs to.
package parse

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	// A live failure is reported after quietTicks ticks with no more of it.
	quietTicks = 4
	// maxSent is how many reported jobs a log remembers: more than it has in flight.
	maxSent = 64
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

// Listener hears what a live log shows.
type Listener interface {
	Finding(crater.Finding)
	// Failure gives each attempt that ended in an error. The agent logs no failed build or test.
	Failure(crater.Failure)
	// Job says that one has begun. A retry is not another.
	Job(experiment string)
	// SetWorkers gives every worker that is known now. The list is never nil.
	SetWorkers([]crater.Worker)
	// Finish names a crate whose worker has moved on to another.
	Finish(crate string)
	// SetImage names the image of the latest sandbox.
	SetImage(image string)
	// Purge gives a turn of crater's own purge.
	Purge(crater.Purge)
	// Miss gives a line that says that an entry of cargo-home is missing.
	Miss(crater.Miss)
	// Gap says that what was logged from then until now may be missing.
	Gap(from time.Time, reason string)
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

// NewLive returns a Parser for a log that grows. The same origin and lines give
// the same IDs. midway reports that the log's start is not read.
func NewLive(rules *classify.Rules, listener Listener, source, origin string, midway bool) *Parser {
	p := New(rules, source, nil)
	p.listener, p.Origin, p.Reader.Live, p.Stream.Partial = listener, origin, true, midway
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

// Lost says that lines are missing here, so that nothing known still holds.
func (p *Parser) Lost() {
	beforeGap := p.Stream.lastSeen()
	p.End()
	p.Stream.Partial, p.Stream.BeforeGap, p.Classifier = true, beforeGap, classify.LineClassifier{}
}

// Interleaved reports whether the log is an agent's stream.
func (p *Parser) Interleaved() bool { return p.InStream }

// Pending reports whether a failure is waiting for ticks to pass.
func (p *Parser) Pending() bool { return p.JobLog.Job.TicksLeft > 0 || p.Stream.pending() }

// Tick lets a quarter of a second pass.
func (p *Parser) Tick() {
	p.JobLog.tick(p)
	p.Stream.tick(p)
}

// Peek reports the failures that an unfinished last line shows, without
// taking it in: the rest of it may still come.
func (p *Parser) Peek(at time.Time, partial []byte) {
	ahead := NewLive(p.rules, findingsOnly{p.listener}, p.source, p.Origin, true)
	ahead.Restore(p.Save())
	ahead.Line(at, partial)
	for range quietTicks {
		ahead.Tick()
	}
	p.Sent = ahead.Sent
}

// findingsOnly keeps a line that may yet change from naming a worker, an image or a purge.
type findingsOnly struct{ Listener }

func (findingsOnly) Failure(crater.Failure)     {}
func (findingsOnly) SetWorkers([]crater.Worker) {}
func (findingsOnly) Job(string)                 {}
func (findingsOnly) Finish(string)              {}
func (findingsOnly) SetImage(string)            {}
func (findingsOnly) Purge(crater.Purge)         {}
func (findingsOnly) Gap(time.Time, string)      {}

// DropFailures forgets every failure so far, and keeps who is at work.
func (p *Parser) DropFailures() {
	p.JobLog, p.Stream.Unattributed, p.Stream.Shared = jobLog{}, nil, nil
	for _, w := range p.Stream.Assignments {
		w.Job.History, w.Job.TicksLeft, w.OwnsChain = classify.History{}, 0, false
	}
}

// SawStart says that the log was read from its start after all.
func (p *Parser) SawStart() { p.Stream.Partial = false }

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

// sendFinding passes on only the failures that probes can check, and each only once.
func (p *Parser) sendFinding(t *jobState, f crater.Finding) (id string) {
	if !classify.Probed(f.Cause) || !t.Current.Failed() {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q", p.Origin, t.Line, t.Crate, t.Toolchain))
	f.ID = hex.EncodeToString(sum[:12])
	if !slices.Contains(p.Sent, f.ID) {
		p.Sent = append(p.Sent[max(0, len(p.Sent)-maxSent+1):], f.ID)
		p.listener.Finding(f)
	}
	return f.ID
}

// trusted reports whether the log is live, and no crate can have forged the agent's lines in it.
func (p *Parser) trusted() bool { return p.live() && !p.Untrusted }

func (p *Parser) publish() {
	if p.workersChanged && p.trusted() {
		p.listener.SetWorkers(p.Stream.workers())
	}
	p.workersChanged = false
}

func (p *Parser) failed(t *jobState) {
	if p.trusted() {
		p.listener.Failure(crater.Failure{Job: t.names(p.source), At: p.now()})
	}
}

// noteImage looks for the sandbox image in a line that the harness wrote.
func (p *Parser) noteImage(text []byte) {
	if !p.trusted() {
		return
	}
	if image := sandboxImage(text); image != "" {
		p.listener.SetImage(image)
	}
}
