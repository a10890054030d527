package archive

import (
	"bytes"
	"compress/gzip"
	"container/list"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

const (
	// A record waits at least gather, so that others can share its file, and files are sendEvery
	// apart. With one try that hangs and another that works, it still leaves within half a minute.
	gather     = time.Second
	sendEvery  = 15 * time.Second
	putLimit   = 8 * time.Second
	retryEvery = 3 * time.Second
	// hurriedRetry is for a host that is about to go.
	hurriedRetry = 250 * time.Millisecond
	// heartbeatEvery lets a reader tell a quiet host from one that has vanished.
	heartbeatEvery = 10 * time.Minute
	// maxFile bounds a file's text, give or take a record.
	maxFile = 1 << 20
)

// Run sends until ctx ends. Finish sends what is left.
func (o *Outbox) Run(ctx context.Context) {
	var sentAt, sendAt time.Time // sendAt is zero while nothing is due
	heartbeatAt, failing := time.Now().Add(heartbeatEvery-gather), false
	pause.Loop(ctx, o.wake, func() time.Duration {
		if sendAt.IsZero() {
			if time.Now().Before(heartbeatAt) && o.hasNothingToSend(ctx) {
				return min(pause.OnBeat(locateEvery), time.Until(heartbeatAt))
			}
			sendAt = time.Now().Add(max(gather, sendEvery-time.Since(sentAt)))
		}
		if wait := time.Until(sendAt); wait > 0 && (failing || !o.Crowded()) {
			return wait
		}
		if failing = o.send(ctx, false) != nil; failing {
			sendAt = time.Now().Add(retryEvery)
		} else {
			sentAt, sendAt, heartbeatAt = time.Now(), time.Time{}, time.Now().Add(heartbeatEvery-gather)
		}
		return 0
	})
}

func (o *Outbox) hasNothingToSend(ctx context.Context) bool {
	if o.due() || o.locate(ctx) != nil { // the send reports a failure
		return false
	}
	return !o.due() // finding another folder makes a file due
}

func (o *Outbox) due() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.settings.Store != nil && (o.unannounced || o.queue.Len() > 0 || o.saidUnread && !o.unread)
}

// Flush sends what waits now, and tries again until ctx ends.
func (o *Outbox) Flush(ctx context.Context) error { return o.sendWithRetries(ctx, false) }

// Finish is Flush for a daemon that is stopping. Its last record says so.
func (o *Outbox) Finish(ctx context.Context) error { return o.sendWithRetries(ctx, true) }

func (o *Outbox) sendWithRetries(ctx context.Context, stopped bool) (err error) {
	pause.Until(ctx, hurriedRetry, func() bool {
		err = o.send(ctx, stopped)
		return err == nil || isRefusal(err)
	})
	return err
}

// file is the next one to send.
type file struct {
	store Store
	name  string
	lines [][]byte
	// queued are the elements of the queue that it holds. more is set if others did not fit.
	queued     []*list.Element
	more       bool
	unread     bool
	experiment string
}

// send writes files until nothing waits, and at least one.
func (o *Outbox) send(ctx context.Context, stopped bool) error {
	select {
	case o.turn <- struct{}{}:
		defer func() { <-o.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		err := o.locate(ctx)
		f, ok := o.nextFile(time.Now(), stopped)
		if !ok {
			return nil
		}
		if err == nil {
			err = putLines(ctx, f.store, f.name, f.lines)
		}
		if !errors.Is(ctx.Err(), context.Canceled) || err == nil {
			o.settle(f, err)
		}
		if err != nil || !f.more && !o.resend(ctx) {
			return err
		}
	}
}

func (o *Outbox) nextFile(now time.Time, stopped bool) (f file, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.settings
	if s.Store == nil {
		return f, false
	}
	f.store, f.experiment, f.unread = s.Store, o.experiment, o.unread
	e := o.queue.Front()
	for size := 0; e != nil && size < maxFile; e = e.Next() {
		f.queued, f.lines = append(f.queued, e), append(f.lines, waitingIn(e).Line)
		size += len(waitingIn(e).Line)
	}
	f.more = e != nil
	ending := suffix
	if len(f.queued) == 0 && !o.unannounced && !stopped {
		ending, f.lines = heartbeatSuffix, slices.Collect(maps.Values(o.open))
	}
	if o.period.Seconds > 0 && !f.more {
		line, _ := o.stamp(now, tallyRecord(o.period)).encode() // plain data
		f.lines = append(f.lines, line)
	}
	state := daemon{Stopping: stopped, Unread: o.unread, Unsent: f.more || o.saved.Resend, Version: s.Version, DryRun: s.DryRun, Dropped: o.saved.Dropped, Machine: o.machine}
	state.Stopped = stopped && !state.Unread && !state.Unsent
	last, _ := o.stamp(now, record{Type: ofDaemon, Experiment: o.experiment, Daemon: &state}).encode() // plain data
	f.name, f.lines = fileName(now, s.Host, o.saved.Instance, ending), append(f.lines, last)
	return f, true
}

func putLines(ctx context.Context, store Store, name string, lines [][]byte) error {
	var body bytes.Buffer
	packer := gzip.NewWriter(&body)
	for _, line := range lines { // a buffer takes every write
		_, _ = packer.Write(line)
		_, _ = packer.Write([]byte{'\n'})
	}
	_ = packer.Close()
	ctx, cancel := context.WithTimeout(ctx, putLimit)
	defer cancel()
	return store.put(ctx, name, body.Bytes())
}

func (o *Outbox) settle(f file, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		if o.lastError == "" {
			o.failingSince = time.Now()
			o.log.Warn("cannot write to the archive: records wait, and are tried again", "error", plaintext.Cause(err.Error()))
		}
		o.lastError = plaintext.Cause(err.Error())
		return
	}
	if o.lastError != "" {
		o.log.Info("the archive is being written again")
	}
	o.lastError, o.dropping, o.sent = "", false, o.sent+len(f.queued)
	o.saidUnread = f.unread
	o.unannounced = o.unannounced && (f.experiment != o.experiment || f.store != o.settings.Store)
	var gone []Waiting
	for _, e := range f.queued {
		if o.byKey[waitingIn(e).Key] == e { // or else it was replaced or dropped meanwhile
			gone = append(gone, o.remove(e))
		}
	}
	if len(gone) > 0 {
		o.forget(gone)
	}
}

// Put makes one try to send an incident from outside the daemon.
func Put(ctx context.Context, store Store, in incident.Incident) error {
	now := time.Now().UTC()
	r := incidentRecords(in)[0]
	r.At, r.Host = now, in.Host
	line, err := r.encode()
	if err != nil {
		return err
	}
	return putLines(ctx, store, fileName(now, in.Host, "command", suffix), [][]byte{line})
}
