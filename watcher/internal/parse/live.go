package parse

// This file holds what only a live log needs: its listener, its clock and its stored state.

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

const (
	// A live failure is reported after quietTicks ticks with no more of it.
	quietTicks = 4
	// maxSent is how many reported jobs a log remembers: more than it has in flight.
	maxSent = 64
)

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

// NewLive returns a Parser for a log that grows. The same origin and lines give
// the same IDs. midway reports that the log's start is not read.
func NewLive(rules *classify.Rules, listener Listener, source, origin string, midway bool) *Parser {
	p := New(rules, source, nil)
	p.listener, p.Origin, p.Reader.Live, p.Stream.Midway = listener, origin, true, midway
	return p
}

// Lost says that lines are missing here, so that nothing known still holds.
func (p *Parser) Lost() {
	beforeGap := p.Stream.lastSeen()
	p.End()
	p.Stream.Midway, p.Stream.BeforeGap, p.Classifier = true, beforeGap, classify.LineClassifier{}
}

// Interleaved reports whether the log is an agent's stream.
func (p *Parser) Interleaved() bool { return p.InStream }

// Pending reports whether a failure is waiting for ticks to pass.
func (p *Parser) Pending() bool { return p.JobLog.Job.TicksLeft > 0 || p.Stream.pending() }

// Unreported reports whether a failure is waiting for ticks to pass, or for its command to end.
func (p *Parser) Unreported() bool {
	waits := func(u *unattributedFailure) bool { return u.unreported() && classify.Probed(u.Job.Explain().Cause) }
	return p.Pending() || slices.ContainsFunc(p.Stream.Unattributed, waits)
}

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
	p.JobLog, p.Stream.Unattributed, p.Stream.SharedFault, p.Stream.EndedCheckout = jobLog{}, nil, nil, nil
	for _, w := range p.Stream.Assignments {
		w.Job.History, w.Job.TicksLeft, w.OwnsChain = classify.History{}, 0, false
	}
}

// SawStart says that the log was read from its start after all.
func (p *Parser) SawStart() { p.Stream.Midway = false }

// sendFinding passes on only the failures that probes can check, and each only once.
func (p *Parser) sendFinding(job *jobState, f crater.Finding) (id string) {
	if !classify.Probed(f.Cause) || !job.Current.Failed() {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q", p.Origin, job.Line, job.Crate, job.Toolchain))
	f.ID = hex.EncodeToString(sum[:12])
	if !slices.Contains(p.Sent, f.ID) {
		p.Sent = append(p.Sent[max(0, len(p.Sent)-maxSent+1):], f.ID)
		p.listener.Finding(f)
	}
	return f.ID
}

// trusted reports whether the log is live, and no crate can have forged the agent's lines in it.
func (p *Parser) trusted() bool { return p.live() && !p.Untrusted }

func (p *Parser) sendWorkers() {
	if p.workersChanged && p.trusted() {
		p.listener.SetWorkers(p.Stream.workers())
	}
	p.workersChanged = false
}

func (p *Parser) sendFailure(job *jobState) {
	if p.trusted() {
		p.listener.Failure(crater.Failure{Job: job.names(p.source), At: p.now()})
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

// Save returns the parser's state as JSON. Read package position before changing a key.
func (p *Parser) Save() position.Parser {
	text, _ := json.Marshal(&p.parserState) // plain data
	return text
}

// Restore makes a new live parser carry on from a saved state. If that is damaged it reports a gap, and
// carries on with no job in progress.
func (p *Parser) Restore(state position.Parser) {
	origin := p.Origin
	p.parserState = parserState{}
	decoder := json.NewDecoder(bytes.NewReader(state))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&p.parserState) != nil || p.Origin == "" || !p.JobLog.Job.Valid() || !p.Stream.valid() {
		p.Origin, p.JobLog, p.Stream = cmp.Or(p.Origin, origin), jobLog{}, stream{Midway: true}
		p.listener.Gap(p.StampedAt, position.ErrDamaged.Error()+", so the jobs in progress are lost")
	}
	p.Reader.Live, p.workersChanged = true, len(p.Stream.Assignments) > 0
	p.sendWorkers()
}

func (s *stream) valid() bool {
	badAssignment := func(w *assignment) bool { return w == nil || w.Job.Line < 1 || !w.Job.Valid() || !w.Download.Valid() }
	badFailure := func(u *unattributedFailure) bool { return u == nil || !u.Job.Valid() }
	unsetOrValid := func(u *unattributedFailure) bool { return u == nil || u.Job.Valid() }
	return !slices.ContainsFunc(s.Assignments, badAssignment) && !slices.ContainsFunc(s.Unattributed, badFailure) &&
		!slices.Contains(s.Sandboxes, nil) && unsetOrValid(s.SharedFault) && unsetOrValid(s.EndedCheckout)
}

// noteMiss passes on a line that says that an entry of cargo-home is missing. It is no
// finding: the job's failure is its own, unless the daemon removed that entry.
func (p *Parser) noteMiss(line *classify.Line) {
	if !p.live() || line.Plain() && !logline.HasPrefix(line.Text, "failed to ") && !logline.HasPrefix(line.Text, "can't ") {
		return
	}
	entry := rustwide.MissingEntry(line.Text)
	if entry == "" {
		return
	}
	job := crater.Job{Source: p.source}
	if !p.InStream {
		job = p.JobLog.Job.names(p.source)
	}
	job.Evidence = []crater.Evidence{line.Evidence()}
	p.listener.Miss(crater.Miss{Job: job, Entry: classify.Field([]byte(entry)), At: p.now(), Workers: p.Stream.workers()})
}
