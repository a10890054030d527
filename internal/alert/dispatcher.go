package alert

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// lastTry is how long a stop waits for messages still queued. Discord takes three in that time.
	lastTry = 7 * time.Second
	// handOverLimit is short, since the host is not protected meanwhile.
	handOverLimit = 2 * time.Second
)

// ErrHandOver is the cause with which to end Run's context when another Dispatcher will send what is left.
var ErrHandOver = errors.New("handing over")

// Health is how delivery to one receiver stands. Counts start at zero with
// the process.
type Health struct {
	Name   string `json:"name"`
	Format Format `json:"format"`
	Queued int    `json:"queued"`
	// Sent and Dropped count messages, and Failed counts tries.
	Sent    int `json:"sent"`
	Failed  int `json:"failed"`
	Dropped int `json:"dropped"`
	// LastError is empty when the latest try succeeded.
	LastError string `json:"last_error,omitempty"`
}

// Dispatcher delivers messages, with a queue and a goroutine for each
// receiver. Its methods are safe for concurrent use, and only Run blocks.
type Dispatcher struct {
	done    func(Message)
	log     *slog.Logger
	client  *http.Client
	changed chan struct{} // tells Run of new queues

	mu     sync.Mutex // never held across a request or a call of done
	queues []*queue
}

// NewDispatcher returns a Dispatcher that sends nothing until Run is called.
// It calls done once for each message, when it is delivered or given up. done
// must not block: it is called from several goroutines, and from within
// Enqueue and SetReceivers.
func NewDispatcher(receivers []Receiver, done func(Message), log *slog.Logger) *Dispatcher {
	d := &Dispatcher{done: done, log: log, client: newClient(), changed: make(chan struct{}, 1)}
	d.SetReceivers(receivers)
	return d
}

// Address returns the messages that tell of e, and changes nothing. A receiver
// that has not heard of the incident gets an update as incident.opened, and a
// resolution as incident.opened and then incident.resolved.
func (d *Dispatcher) Address(e incident.Event) []Message {
	e = cut(e)
	d.mu.Lock()
	defer d.mu.Unlock()
	var messages []Message
	for _, q := range d.queues {
		messages = append(messages, q.receiver.address(e)...)
	}
	return messages
}

// Enqueue queues messages in order. One that is queued already is ignored, and
// one for a receiver that no longer exists is given up.
func (d *Dispatcher) Enqueue(messages []Message) {
	var dropped []Message
	withoutReceiver := map[string]int{}
	d.mu.Lock()
	for _, m := range messages {
		if q := d.find(m.Receiver); q != nil {
			dropped = append(dropped, q.push(m, time.Now())...)
		} else {
			dropped = append(dropped, m)
			withoutReceiver[m.Receiver]++
		}
	}
	d.mu.Unlock()
	for name, n := range withoutReceiver {
		d.logNoReceiver(name, n)
	}
	d.finish(dropped)
}

// Resume keeps open incidents firing in every Alertmanager that should show
// them. Call it after a restart, once the outbox is queued, and after
// SetReceivers. Each must be resolved by an event in the end.
func (d *Dispatcher) Resume(open []incident.Incident) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		if q.receiver.Format != Alertmanager {
			continue
		}
		for _, in := range open {
			if in.State != incident.Resolved && in.Severity.AtLeast(q.receiver.MinSeverity) {
				q.board.resume(in)
			}
		}
		pause.Wake(q.wake)
	}
}

// SetReceivers replaces the receivers. One that keeps its name keeps its
// queue; the messages of one that is gone are given up.
func (d *Dispatcher) SetReceivers(receivers []Receiver) {
	d.mu.Lock()
	var queues []*queue
	for _, r := range receivers {
		q := d.find(r.Name)
		if q == nil {
			q = newQueue(r, d.log)
		}
		q.reconfigure(r, time.Now())
		queues = append(queues, q)
	}
	var dropped []Message
	for _, q := range d.queues {
		if slices.Contains(queues, q) {
			continue
		}
		if len(q.messages) > 0 {
			d.logNoReceiver(q.receiver.Name, len(q.messages))
		}
		dropped = append(dropped, q.messages...)
		q.removed, q.messages = true, nil
		if q.stop != nil {
			q.stop()
		}
	}
	d.queues = queues
	d.mu.Unlock()
	pause.Wake(d.changed)
	d.finish(dropped)
}

// Health describes each receiver, in the order they were given.
func (d *Dispatcher) Health() []Health {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := make([]Health, len(d.queues))
	for i, q := range d.queues {
		all[i] = Health{
			Name: q.receiver.Name, Format: q.receiver.Format, Queued: len(q.messages),
			Sent: q.sent, Failed: q.failed, Dropped: q.dropped, LastError: cmp.Or(q.receiver.Problem, q.lastError),
		}
	}
	return all
}

// Busy reports that a message waits for a receiver that can be used.
func (d *Dispatcher) Busy() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.queues, func(q *queue) bool { return len(q.messages) > 0 && q.receiver.Problem == "" })
}

// Run delivers until ctx ends, then gives what is queued one last try of at
// most lastTry. done is not called for what remains. Call Run once.
func (d *Dispatcher) Run(ctx context.Context) {
	// Requests outlive ctx, so that a stop does not cut off and repeat one.
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var workers sync.WaitGroup
	startWorkers := func() time.Duration {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, q := range d.queues {
			if q.stop == nil {
				running, stop := context.WithCancel(ctx)
				q.stop = stop
				workers.Go(func() { d.serve(running, sending, q) })
			}
		}
		return pause.Forever
	}
	pause.Loop(ctx, d.changed, startWorkers)
	startWorkers() // a queue that is new gets its last try too

	limit := lastTry
	if errors.Is(context.Cause(ctx), ErrHandOver) {
		limit = handOverLimit
	}
	defer time.AfterFunc(limit, stop).Stop()
	workers.Wait()
}

// serve works through one queue until running ends. It then sends what is left with no
// backoff, until a request fails or sending ends.
func (d *Dispatcher) serve(running, sending context.Context, q *queue) {
	pause.Loop(running, q.wake, func() time.Duration {
		wait, _ := d.sendNext(sending, q, false) // the queue has noted a failure
		return wait
	})
	for sending.Err() == nil {
		wait, err := d.sendNext(sending, q, true)
		if err != nil || wait >= lastTry {
			return
		}
		pause.For(sending, wait)
	}
}

// sendNext makes a queue's next request if that is due, and otherwise says how long to wait.
func (d *Dispatcher) sendNext(ctx context.Context, q *queue, stopping bool) (wait time.Duration, err error) {
	d.mu.Lock()
	now := time.Now()
	if wait = q.untilDue(now, stopping); wait > 0 {
		d.mu.Unlock()
		return wait, nil
	}
	a, err := q.begin(now)
	d.mu.Unlock()

	if err == nil {
		err = post(ctx, d.client, a.request)
	}
	d.mu.Lock()
	finished := q.settle(a, err, time.Now())
	d.mu.Unlock()
	d.finish(finished)
	return 0, err
}

func (d *Dispatcher) find(name string) *queue {
	for _, q := range d.queues {
		if q.receiver.Name == name {
			return q
		}
	}
	return nil
}

func (d *Dispatcher) finish(messages []Message) {
	for _, m := range messages {
		d.done(m)
	}
}

func (d *Dispatcher) logNoReceiver(name string, n int) {
	d.log.Warn("dropped the alerts of a receiver that is no longer configured", "receiver", name, "messages", n)
}
