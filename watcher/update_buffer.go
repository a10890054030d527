package watcher

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/parse"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/source"
)

const (
	// positionInterval spaces out updates that only move the position. Lines
	// read twice after a crash give the same IDs, so nothing depends on it.
	positionInterval = 2 * time.Second
	// maxBatch is how many findings, finished crates or purges may wait for one update.
	maxBatch = 256
)

// updateBuffer gathers what one source has shown since its last update. It is the
// source's source.Output, and the parse.Listener of each of its logs.
type updateBuffer struct {
	Update
	rules *classify.Rules
	emit  func(Update)
	// image is the last sandbox image seen.
	image string
	// moved reports that the position has changed since it was last sent.
	moved       bool
	sentAt      time.Time
	sentProblem string
	sentUnread  bool
}

// resume returns what a stored position holds for the source, or nil.
func (b *updateBuffer) resume(text Position) *position.Source {
	if text == "" {
		return nil
	}
	stored, err := position.Decode([]byte(text))
	if err != nil {
		b.Gap(time.Time{}, err.Error()+", so reading starts at the end")
		return nil
	}
	b.SetImage(stored.Image)
	return stored.Source
}

// sink is a parser as a source sees it.
type sink struct {
	*parse.Parser
	buffer *updateBuffer
}

func (b *updateBuffer) Begin(log, origin string, state position.Parser, midway bool) source.Sink {
	p := parse.NewLive(b.rules, b, log, origin, midway)
	if state != nil {
		p.Restore(state)
	}
	return sink{p, b}
}

// CaughtUp drops what was logged before the first start, except who is at work and
// a purge that waits for them.
func (s sink) CaughtUp() {
	s.DropFailures()
	u := &s.buffer.Update
	u.Findings, u.Failures, u.Misses, u.Gaps, u.Finished = nil, nil, nil, nil, u.Finished[max(0, len(u.Finished)-maxBatch):]
	u.Begun = nil
	if n := len(u.Purges); n > 0 && u.Purges[n-1].Stage == crater.PurgeWaiting {
		u.Purges = u.Purges[n-1:]
	} else {
		u.Purges = nil
	}
}

func (b *updateBuffer) Finding(f crater.Finding)           { b.Findings = append(b.Findings, f) }
func (b *updateBuffer) Failure(f crater.Failure)           { b.Failures = append(b.Failures, f) }
func (b *updateBuffer) Job(experiment string)              { b.Begun = append(b.Begun, experiment) }
func (b *updateBuffer) SetWorkers(workers []crater.Worker) { b.Workers = workers }
func (b *updateBuffer) Finish(crate string)                { b.Finished = append(b.Finished, crate) }
func (b *updateBuffer) Purge(p crater.Purge)               { b.Purges = append(b.Purges, p) }
func (b *updateBuffer) Miss(m crater.Miss)                 { b.Misses = append(b.Misses, m) }
func (b *updateBuffer) SetUnread(unread bool)              { b.Unread = unread }
func (b *updateBuffer) Moved()                             { b.moved = true }

func (b *updateBuffer) SetImage(image string) {
	if image != b.image {
		b.image, b.SandboxImage = image, image
	}
}

func (b *updateBuffer) Gap(from time.Time, reason string) {
	now := time.Now()
	if from.IsZero() || from.After(now) {
		from = now
	}
	b.Gaps = append(b.Gaps, Gap{From: from, To: now, Reason: plaintext.Line(reason)})
}

func (b *updateBuffer) SetProblem(err error) {
	b.Problem = ""
	if err != nil {
		b.Problem = plaintext.Line(err.Error())
	}
}

func (b *updateBuffer) waiting() int {
	return len(b.Findings) + len(b.Failures) + len(b.Begun) + len(b.Finished) + len(b.Purges) + len(b.Misses)
}

func (b *updateBuffer) Full() bool {
	return b.waiting() >= maxBatch || b.Unread && !b.sentUnread
}

func (b *updateBuffer) urgent() bool {
	return b.waiting()+len(b.Gaps) > 0 || b.Workers != nil || b.SandboxImage != "" ||
		b.Problem != b.sentProblem || b.Unread != b.sentUnread
}

func (b *updateBuffer) Send(save func() *position.Source) (waiting bool) {
	if !b.urgent() && (!b.moved || time.Since(b.sentAt) < positionInterval) {
		return b.moved
	}
	if b.moved || len(b.Findings) > 0 {
		if at := save(); at != nil {
			text, _ := position.Encode(b.image, at) // on an error, the last position stands
			b.Position = Position(text)
		}
	}
	update, urgent := b.Update, b.urgent()
	b.Update = Update{Source: b.Source, Problem: b.Problem, Unread: b.Unread}
	b.moved, b.sentAt, b.sentProblem, b.sentUnread = false, time.Now(), b.Problem, b.Unread
	if urgent || update.Position != "" {
		b.emit(update)
	}
	return false
}

func (b *updateBuffer) Flush(save func() *position.Source) {
	b.sentAt = time.Time{}
	b.Send(save)
}

func (b *updateBuffer) SendProblem() {
	if b.Problem != b.sentProblem {
		b.sentProblem = b.Problem
		b.emit(Update{Source: b.Source, Problem: b.Problem})
	}
}
