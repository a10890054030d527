package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	// failingRoom bounds the backlog while writes fail, and burstRoom while
	// they succeed and it is short-lived.
	failingRoom = 8 << 20
	burstRoom   = 48 << 20
	// overhead is roughly what a record costs in memory beside its body.
	overhead = 128
)

var errOverflow = errors.New("the backlog is full")

type incidentRow struct {
	ID              string
	Opened, Updated int64
	Open            bool
	Body            []byte
}

// historyRow is a job or an action. Only jobs have an ID.
type historyRow struct {
	ID, Incident string
	At           int64
	Body         []byte
}

type outboxRow struct {
	ID, Receiver string
	Before       incident.Severity
	Body         []byte
}

// backlog is any number of batches folded into one. Storing it in a single
// transaction has the effect of storing them in order.
type backlog struct {
	incidents     []incidentRow
	incidentAt    map[string]int // index into incidents, by ID
	jobs, actions []historyRow
	positions     map[string][]byte
	values        map[string][]byte
	outbox        []outboxRow
	delivered     []string
	archive       []archive.Waiting
	archiveAt     map[string]int // index into archive, by key

	// historySize counts jobs and actions, and stateSize all else but archive records, in bytes.
	historySize, stateSize int
}

func newBacklog() *backlog {
	return &backlog{incidentAt: map[string]int{}, archiveAt: map[string]int{}, positions: map[string][]byte{}, values: map[string][]byte{}}
}

func (b *backlog) len() int {
	return len(b.incidents) + len(b.jobs) + len(b.actions) + len(b.positions) + len(b.values) + len(b.outbox) + len(b.delivered) + len(b.archive)
}

// encodeBatch copies a batch into rows, fit only to be merged into a backlog.
// It leaves out, with an error each, the records that JSON cannot carry.
func encodeBatch(batch Batch) (*backlog, []error) {
	b := newBacklog()
	var errs []error
	ok := func(err error) bool {
		if err != nil {
			errs = append(errs, err)
		}
		return err == nil
	}
	for _, in := range batch.Incidents {
		in.Jobs, in.Actions = nil, nil
		updated := max(in.OpenedAt.UnixMicro(), in.UpdatedAt.UnixMicro(), in.ResolvedAt.UnixMicro())
		if body, err := json.Marshal(in); ok(err) {
			b.incidents = append(b.incidents, incidentRow{
				ID: in.ID, Opened: in.OpenedAt.UnixMicro(), Updated: updated, Open: in.State != incident.Resolved, Body: body,
			})
		}
	}
	for _, job := range batch.Jobs {
		if body, err := json.Marshal(job); ok(err) {
			b.jobs = append(b.jobs, historyRow{ID: job.ID, Incident: job.Incident, At: job.At.UnixMicro(), Body: body})
		}
	}
	for _, action := range batch.Actions {
		if body, err := json.Marshal(action); ok(err) {
			b.actions = append(b.actions, historyRow{Incident: action.Incident, At: action.At.UnixMicro(), Body: body})
		}
	}
	for _, m := range batch.Outbox {
		if body, err := json.Marshal(m.Event); ok(err) {
			b.outbox = append(b.outbox, outboxRow{ID: m.ID, Receiver: m.Receiver, Before: m.Event.Before, Body: body})
		}
	}
	for source, position := range batch.Positions {
		b.positions[source] = []byte(position)
	}
	for key, value := range batch.Values {
		b.values[key] = bytes.Clone(value)
	}
	b.delivered, b.archive = batch.Delivered, batch.Archive
	return b, errs
}

// merge adds later changes, and returns how many records found no room. A
// record that replaces one in the backlog always does.
func (b *backlog) merge(later *backlog, room int) (dropped int) {
	fits := func(size *int, limit, n int) bool {
		if *size+n+overhead > limit {
			dropped++
			return false
		}
		*size += n + overhead
		return true
	}
	// Jobs and actions get their own share, so that a flood of them cannot
	// push out an alert or an incident's count.
	history := func(n int) bool { return fits(&b.historySize, room*3/4, n) }
	state := func(n int) bool { return fits(&b.stateSize, room/4, n) }

	for _, row := range later.jobs {
		if history(len(row.Body)) {
			b.jobs = append(b.jobs, row)
		}
	}
	for _, row := range later.actions {
		if history(len(row.Body)) {
			b.actions = append(b.actions, row)
		}
	}
	// The archive's outbox bounds its own lines. A removal that finds no room only costs a repeat.
	for _, w := range later.archive {
		if i, ok := b.archiveAt[w.Key]; ok {
			b.archive[i] = w
		} else if w.Line != nil || len(b.archive)*overhead < room {
			b.archiveAt[w.Key] = len(b.archive)
			b.archive = append(b.archive, w)
		}
	}
	for _, row := range later.incidents {
		if i, ok := b.incidentAt[row.ID]; ok {
			b.stateSize += len(row.Body) - len(b.incidents[i].Body)
			b.incidents[i] = row
		} else if state(len(row.Body)) {
			b.incidentAt[row.ID] = len(b.incidents)
			b.incidents = append(b.incidents, row)
		}
	}
	for _, pair := range [][2]map[string][]byte{{b.positions, later.positions}, {b.values, later.values}} {
		for key, value := range pair[1] {
			if old, ok := pair[0][key]; ok {
				b.stateSize += len(value) - len(old)
			} else if !state(len(value)) {
				continue
			}
			pair[0][key] = value
		}
	}
	for _, row := range later.outbox {
		if state(len(row.Body)) {
			b.outbox = append(b.outbox, row)
		}
	}
	for _, id := range later.delivered {
		b.outbox = slices.DeleteFunc(b.outbox, func(row outboxRow) bool {
			if row.ID == id {
				b.stateSize -= len(row.Body) + overhead
			}
			return row.ID == id
		})
		if state(len(id)) {
			b.delivered = append(b.delivered, id)
		}
	}
	return dropped
}
