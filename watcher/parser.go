package watcher

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

const (
	// A live failure is reported after quietTicks ticks with no more of it.
	tickInterval = 250 * time.Millisecond
	quietTicks   = 4
	// maxSent is how many reported jobs a log remembers: more than it has in flight.
	maxSent = 64
)

// parserState is all that a parser knows. It is stored in a Position, so a
// restart carries on exactly where the last run stood.
type parserState struct {
	// Origin tells this log from all others, and makes a line number an ID.
	Origin  string         `json:"origin"`
	Reader  logline.Reader `json:"reader"`
	Lookout lookout        `json:"lookout,omitzero"`
	JobLog  jobLog         `json:"job_log,omitzero"`
	Stream  stream         `json:"stream,omitzero"`
	// InStream reports that the last prefix was an agent's.
	InStream bool `json:"in_stream,omitempty"`
	// Untrusted reports that this is a job's log. A failed job's ends with
	// what the crate printed, unmarked, which could pass for an agent's lines.
	Untrusted bool `json:"untrusted,omitempty"`
	// Stamped is the time in the last prefix that had one.
	Stamped time.Time `json:"stamped,omitzero"`
	// Sent holds the IDs of the latest findings.
	Sent []string `json:"sent,omitempty"`
}

// parser turns the lines of one log into jobs. One goroutine owns it.
type parser struct {
	parserState
	book   *rulebook
	source string
	// Exactly one is set: emit gets every job of a finished log, and news
	// gathers what a live one shows.
	emit func(Job)
	news *news

	// logged is when the source says that the current line was written.
	logged         time.Time
	stamp          []byte
	workersChanged bool
	sighting       sighting
	record         func(*logline.Record)
}

func newParser(book *rulebook, source string) *parser {
	p := &parser{book: book, source: plaintext.Line(source)}
	p.record = p.add
	return p
}

// newLiveParser resumes from state if it can, and otherwise starts afresh.
func newLiveParser(book *rulebook, n *news, source, origin string, state json.RawMessage) *parser {
	p := newParser(book, source)
	p.news = n
	err := json.Unmarshal(state, &p.parserState)
	if err != nil || slices.Contains(p.Stream.Slots, nil) || slices.Contains(p.Stream.Strays, nil) {
		p.parserState = parserState{Origin: origin}
	}
	p.Reader.Live = true
	p.workersChanged = len(p.Stream.Slots) > 0
	p.publish()
	return p
}

func (p *parser) live() bool { return p.news != nil }

// Line reads one line.
func (p *parser) Line(line []byte) {
	p.Reader.Line(line, p.record)
	if p.workersChanged {
		p.publish()
	}
}

func (p *parser) add(rec *logline.Record) {
	switch {
	case rec.Style == logline.Job && (rec.Exact || !p.InStream):
		if p.InStream && p.live() && !p.Untrusted {
			p.news.gap(p.now(), "the agent's stream has a line of a job's log, so its workers are no longer tracked")
			p.news.Workers = []Worker{}
		}
		p.InStream, p.Untrusted = false, true
	case rec.Style == logline.Agent:
		if !bytes.Equal(rec.Stamp, p.stamp) {
			p.stamp, p.Stamped = append(p.stamp[:0], rec.Stamp...), rec.Time()
		}
		// Other users of rustwide log in the same format, one build at a time.
		if !p.InStream && (p.live() || has(rec.Target, "crater::runner")) {
			p.enterStream()
		}
	}
	s := &p.sighting
	p.Lookout.see(p.book, rec, s)
	if p.InStream {
		p.Stream.add(p, s)
	} else if !s.plain() || rec.Voice < logline.Stdout || !p.JobLog.Prefixed {
		p.JobLog.add(p, s)
	}
}

// enterStream hands over what was read before the log showed itself to be an
// agent's.
func (p *parser) enterStream() {
	p.InStream = true
	l := &p.JobLog
	switch t := l.Trial; {
	case t.Crate != "":
		l.end(p)
	case t.Now.failed() && (l.Prefixed || p.live()):
		t.Line = p.Reader.Lines
		p.Stream.Strays = append(p.Stream.Strays, &stray{Trial: t, Last: p.now(), Closed: true})
	}
	p.Stream.Partial = p.Stream.Partial || l.Prefixed
	*l = jobLog{}
}

// now returns when the current line was logged.
func (p *parser) now() time.Time {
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
func (p *parser) End() {
	p.Reader.End(p.record)
	p.JobLog.end(p)
	p.Stream.end(p)
	p.publish()
}

// Lost says that lines are missing here, so that nothing known still holds.
func (p *parser) Lost() {
	unsure := p.Stream.lastSeen()
	p.End()
	p.Stream.Partial, p.Stream.Unsure, p.Lookout = true, unsure, lookout{}
}

// Interleaved reports whether the log is an agent's stream.
func (p *parser) Interleaved() bool { return p.InStream }

// Pending reports whether a failure is waiting for ticks to pass.
func (p *parser) Pending() bool { return p.JobLog.Trial.Due > 0 || p.Stream.pending() }

// Tick lets a quarter of a second pass.
func (p *parser) Tick() {
	p.JobLog.tick(p)
	p.Stream.tick(p)
}

// Peek reports the failures that an unfinished last line shows, without
// taking it in: the rest of it may still come.
func (p *parser) Peek(partial []byte) {
	var seen news
	ahead := newLiveParser(p.book, &seen, p.source, p.Origin, p.Save())
	ahead.logged = p.logged
	ahead.Line(partial)
	for range quietTicks {
		ahead.Tick()
	}
	p.Sent = ahead.Sent
	p.news.Findings = append(p.news.Findings, seen.Findings...)
}

// Save returns the state from which newLiveParser resumes.
func (p *parser) Save() json.RawMessage {
	state, err := json.Marshal(&p.parserState)
	if err != nil {
		return nil // a time that JSON cannot hold; the log then resumes afresh
	}
	return state
}

// report passes on a job, and returns its ID. A live log passes on only the
// failures that probes can check, and each only once.
func (p *parser) report(t *trial, candidates []string, replaces string) string {
	c := t.verdict()
	job := t.job(c)
	job.Source, job.Candidates = p.source, candidates
	if !p.live() {
		p.emit(job)
		return "reported"
	}
	if !c.Cause.probed() || !t.Now.failed() {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q", p.Origin, t.Line, t.Crate, t.Toolchain))
	id := hex.EncodeToString(sum[:12])
	if !slices.Contains(p.Sent, id) {
		p.Sent = append(p.Sent[max(0, len(p.Sent)-maxSent+1):], id)
		p.news.Findings = append(p.news.Findings, Finding{Job: job, ID: id, Replaces: replaces, At: c.At, Killed: c.Killed, Guessed: c.Guessed})
	}
	return id
}

func (p *parser) publish() {
	if p.workersChanged && p.live() && !p.Untrusted {
		p.news.Workers = p.Stream.workers()
	}
	p.workersChanged = false
}

func (p *parser) finished(crate string) {
	if p.live() && !p.Untrusted {
		p.news.Finished = append(p.news.Finished, crate)
	}
}

// noteImage looks for the sandbox image in a line that the harness wrote.
func (p *parser) noteImage(text []byte) {
	if !p.live() || p.Untrusted {
		return
	}
	if image := sandboxImage(text); image != "" {
		p.news.noteImage(image)
	}
}
