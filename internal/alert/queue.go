package alert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	maxQueued = 200

	firstRetry = 250 * time.Millisecond
	// lastRetry with its jitter stays within 30 s.
	lastRetry = 25 * time.Second

	// A message that keeps failing may itself be the cause. It is given up
	// after rejectedTries if the receiver says so; otherwise only once it has
	// failed for this long and holds up another.
	rejectedTries   = 3
	refusedPatience = time.Hour
	outagePatience  = 24 * time.Hour
)

// queue decides what one receiver is sent, and when. It does no I/O but
// logging. The Dispatcher's mutex guards every field but wake.
type queue struct {
	receiver Receiver
	log      *slog.Logger
	wake     chan struct{}
	// stop is nil until a goroutine serves the queue, and then ends it.
	stop context.CancelFunc
	// removed is set once the receiver is no longer configured.
	removed bool

	// messages[0] may be in flight, so only settle takes it out.
	messages []Message
	board    board
	// orphaned is the incident of messages[0], if its resolution was dropped.
	orphaned string

	backoff *backoff.ExponentialBackOff
	// retryAt is our own backoff, which the last try ignores. allowedAt is
	// the receiver's rate limit or Retry-After, which nothing ignores.
	retryAt, allowedAt time.Time
	// streak is how messages[0] has been failing.
	streak streak

	sent, failed, dropped int
	lastError             string
	// gone is the answer by which the receiver said that its URL must not be called again.
	gone string
	// dropping keeps a run of losses to one log line.
	dropping bool
}

type streak struct {
	class class
	since time.Time
	tries int
}

// attempt is one request, for a message or else to renew Alertmanager's leases.
type attempt struct {
	receiver  Receiver
	isMessage bool
	request   request
	// commit is nil, or updates the board after a success.
	commit func()
}

func newQueue(r Receiver, log *slog.Logger) *queue {
	return &queue{
		receiver: r,
		log:      log.With("receiver", r.Name),
		wake:     make(chan struct{}, 1),
		backoff: &backoff.ExponentialBackOff{
			InitialInterval: firstRetry, MaxInterval: lastRetry, Multiplier: 2, RandomizationFactor: 0.2,
		},
	}
}

// reconfigure gives changed settings a try at once, with a clean record.
func (q *queue) reconfigure(r Receiver, now time.Time) {
	if r == q.receiver {
		return
	}
	if r.URL != q.receiver.URL {
		q.allowedAt, q.gone = time.Time{}, ""
	}
	q.receiver, q.retryAt, q.streak, q.board.renewAt = r, time.Time{}, streak{}, time.Time{}
	q.lastError = q.gone
	q.backoff.Reset()
	if r.Format != Alertmanager {
		q.board = board{}
	}
	for id, e := range q.board.entries {
		if !e.alert.Labels.Severity.AtLeast(r.MinSeverity) {
			q.board.end(id, now)
		}
	}
	pause.Wake(q.wake)
}

// push adds m, and returns what was dropped to make room.
func (q *queue) push(m Message, now time.Time) []Message {
	if slices.ContainsFunc(q.messages, func(queued Message) bool { return queued.ID == m.ID }) {
		return nil
	}
	q.messages = append(q.messages, m)
	pause.Wake(q.wake)
	if q.gone != "" {
		return q.dropAll(now)
	}
	if len(q.messages) <= maxQueued {
		return nil
	}
	return []Message{q.drop(q.leastNeeded(), "its queue is full", now)}
}

// leastNeeded picks the oldest update that a later message supersedes, or else
// the oldest message that is not in flight.
func (q *queue) leastNeeded() int {
	last := map[string]int{}
	for i, m := range q.messages {
		last[m.Event.Data.ID] = i
	}
	for i, m := range q.messages {
		if i > 0 && m.Event.Type == incident.EventUpdated && last[m.Event.Data.ID] > i {
			return i
		}
	}
	return 1
}

func (q *queue) remove(i int) Message {
	m := q.messages[i]
	q.messages = slices.Delete(q.messages, i, i+1)
	if len(q.messages) == 0 {
		q.messages = nil
	}
	if i == 0 {
		q.streak = streak{}
	}
	return m
}

func (q *queue) drop(i int, why string, now time.Time) Message {
	m := q.remove(i)
	q.dropped++
	if resolves(m.Event) {
		q.board.end(m.Event.Data.ID, now)
		// An opening still in flight would put the alert back.
		if i > 0 && q.messages[0].Event.Data.ID == m.Event.Data.ID {
			q.orphaned = m.Event.Data.ID
		}
	}
	if !q.dropping {
		q.dropping = true
		q.log.Error("giving up on alerts: the receiver will not get them", "why", why, "incident", m.Event.Data.ID)
	}
	return m
}

func (q *queue) dropAll(now time.Time) (dropped []Message) {
	for len(q.messages) > 0 {
		dropped = append(dropped, q.drop(0, q.gone, now))
	}
	return dropped
}

// untilDue returns how long the next attempt must wait, which is pause.Forever if there is none.
func (q *queue) untilDue(now time.Time, stopping bool) time.Duration {
	if q.removed || q.receiver.Problem != "" || q.gone != "" {
		return pause.Forever
	}
	wait := q.allowedAt.Sub(now)
	if !stopping {
		wait = max(wait, q.retryAt.Sub(now))
	}
	if len(q.messages) > 0 {
		return wait
	}
	if stopping || len(q.board.entries) == 0 {
		return pause.Forever
	}
	return max(wait, q.board.due().Sub(now))
}

// begin returns the next attempt, with an error if its request cannot be made.
func (q *queue) begin(now time.Time) (a attempt, err error) {
	a = attempt{receiver: q.receiver, isMessage: len(q.messages) > 0}
	if q.receiver.Format != Alertmanager {
		a.request, err = q.receiver.render(q.messages[0], now)
		return a, err
	}
	var alerts []promAlert
	if a.isMessage {
		alerts, a.commit = q.board.tell(q.receiver, q.messages[0].Event, now)
	} else {
		alerts, a.commit = q.board.renew(now)
	}
	a.request, err = alertmanagerRequest(q.receiver, alerts)
	return a, err
}

// settle records how an attempt went, and returns the message that it
// finished with, if any.
func (q *queue) settle(a attempt, err error, now time.Time) []Message {
	if q.removed || err != nil && a.receiver != q.receiver { // new settings get their own try
		return nil
	}
	if err != nil {
		return q.fail(a, err, now)
	}
	if q.lastError != "" {
		q.log.Info("alerts are being delivered again")
	}
	q.lastError, q.dropping = "", false
	q.allowedAt = now.Add(protocols[a.receiver.Format].gap)
	q.backoff.Reset()
	if a.commit != nil && q.receiver.Format == Alertmanager {
		a.commit()
	}
	if !a.isMessage {
		return nil
	}
	q.sent++
	m := q.remove(0)
	// No resolving message will follow one that was queued under a lower
	// least severity, or whose resolution was dropped.
	if id := m.Event.Data.ID; id == q.orphaned || !m.Event.Data.Severity.AtLeast(q.receiver.MinSeverity) {
		q.board.end(id, now)
	}
	q.orphaned = ""
	return []Message{m}
}

func (q *queue) fail(a attempt, err error, now time.Time) []Message {
	failure, ok := errors.AsType[*sendError](err)
	if !ok {
		failure = &sendError{class: refused, text: err.Error()}
	}
	if failure.status != 0 && failure.status == protocols[a.receiver.Format].gone {
		q.gone = fmt.Sprintf("HTTP %d: its url no longer exists, and is not called again: replace or remove this receiver", failure.status)
		q.failed, q.lastError = q.failed+1, q.gone
		return q.dropAll(now)
	}
	if q.lastError == "" && failure.class != final {
		q.log.Warn("cannot deliver alerts: they are queued and will be tried again", "error", failure.text)
	}
	q.failed++
	q.lastError = failure.text
	q.retryAt = now.Add(q.backoff.NextBackOff())
	q.allowedAt = now.Add(max(failure.retryAfter, protocols[a.receiver.Format].gap))
	if !a.isMessage {
		return nil
	}
	if q.streak.tries == 0 || q.streak.class != failure.class {
		q.streak = streak{class: failure.class, since: now}
	}
	q.streak.tries++
	if !q.streak.shouldGiveUp(now, len(q.messages) > 1) {
		return nil
	}
	q.retryAt = time.Time{}
	q.backoff.Reset()
	return []Message{q.drop(0, failure.text, now)}
}

// shouldGiveUp reports whether to drop the message. blocking is set if another waits behind it.
func (s streak) shouldGiveUp(now time.Time, blocking bool) bool {
	switch s.class {
	case final:
		return true
	case rejected:
		return s.tries >= rejectedTries
	case refused:
		return blocking && now.Sub(s.since) >= refusedPatience
	default:
		return blocking && now.Sub(s.since) >= outagePatience
	}
}
