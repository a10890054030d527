package watcher

import (
	"encoding/json"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

const (
	// positionInterval spaces out updates that only move the position. Lines
	// read twice after a crash give the same IDs, so nothing depends on it.
	positionInterval = 2 * time.Second
	// maxBatch is how many findings or finished crates may wait for one update.
	maxBatch = 256
)

// news gathers what one source has shown since its last update. The source's
// goroutine owns it.
type news struct {
	Update
	emit func(Update)
	// image is the last sandbox image seen.
	image string
	// moved reports that the position has changed since it was last sent.
	moved       bool
	sentAt      time.Time
	sentProblem string
}

// bookmark is the text of a Position.
type bookmark struct {
	Version int    `json:"v"`
	Image   string `json:"image,omitempty"`
	// Place belongs to the kind of source.
	Place json.RawMessage `json:"place"`
}

// resume returns the place in a stored position, or nil if it has none.
func (n *news) resume(position Position) json.RawMessage {
	if position == "" {
		return nil
	}
	var b bookmark
	if json.Unmarshal([]byte(position), &b) != nil || b.Place == nil {
		n.gap(time.Time{}, "the stored position is unreadable, so reading starts at the end")
		return nil
	}
	n.noteImage(b.Image)
	return b.Place
}

func (n *news) noteImage(image string) {
	if image != n.image {
		n.image, n.SandboxImage = image, image
	}
}

// gap notes that lines logged from then until now may be missing.
func (n *news) gap(from time.Time, reason string) {
	now := time.Now()
	if from.IsZero() || from.After(now) {
		from = now
	}
	n.Gaps = append(n.Gaps, Gap{From: from, To: now, Reason: plaintext.Line(reason)})
}

func (n *news) setProblem(err error) {
	if n.Problem = ""; err != nil {
		n.Problem = plaintext.Line(err.Error())
	}
}

func (n *news) full() bool { return len(n.Findings)+len(n.Finished) >= maxBatch }

// waiting reports whether send has anything to say, now or later.
func (n *news) waiting() bool { return n.moved || n.urgent() }

func (n *news) urgent() bool {
	return len(n.Findings)+len(n.Finished)+len(n.Gaps) > 0 || n.Workers != nil || n.SandboxImage != "" || n.Problem != n.sentProblem
}

// send emits an update if one is due. place returns nil for a source that
// cannot resume.
func (n *news) send(place func() json.RawMessage) {
	if !n.urgent() && (!n.moved || time.Since(n.sentAt) < positionInterval) {
		return
	}
	if n.moved || len(n.Findings) > 0 {
		if at := place(); at != nil {
			if text, err := json.Marshal(bookmark{Version: 1, Image: n.image, Place: at}); err == nil {
				n.Position = Position(text)
			}
		}
	}
	update, urgent := n.Update, n.urgent()
	n.Update = Update{Source: n.Source, Problem: n.Problem}
	n.moved, n.sentAt, n.sentProblem = false, time.Now(), n.Problem
	if urgent || update.Position != "" {
		n.emit(update)
	}
}

// flush is send without the wait.
func (n *news) flush(place func() json.RawMessage) {
	n.sentAt = time.Time{}
	n.send(place)
}
