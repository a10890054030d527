package archive

import (
	"container/list"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/tally"
)

// Health is how the archive stands. It counts records.
type Health struct {
	URL    string `json:"url"`
	Queued int    `json:"queued"`
	// Sent starts at zero with the process, and Dropped with the ledger.
	Sent    int `json:"sent"`
	Dropped int `json:"dropped"`
	// LastError is empty when the latest try succeeded.
	LastError string `json:"last_error,omitempty"`
}

// Saved is what the ledger keeps for an Outbox, beside its records. Its JSON is a stored format.
type Saved struct {
	Instance string `json:"instance"`
	Dropped  int    `json:"dropped"`
	// Place is the folder that was last written to, and Resend is set while it lacks earlier records.
	Place  place `json:"place,omitzero"`
	Resend bool  `json:"resend,omitempty"`
}

// Waiting is a record that has not been sent. A later one with the same Key replaces it, and
// one with no Line removes it.
type Waiting struct {
	Key  string
	Line []byte
}

// Settings are what an Outbox needs of the configuration.
type Settings struct {
	URL string
	// Store is nil if Problem says why the archive cannot be used. Records then wait.
	Store   Store
	Problem string
	// MaxBytes bounds the records that wait during an outage.
	MaxBytes      int
	Host, Version string
	DryRun        bool
}

// Outbox holds records until they are in the archive. Its methods are safe for concurrent
// use, and only Run, Flush and Finish do I/O.
type Outbox struct {
	// forget tells the ledger of records that no longer wait. It is called with mu held,
	// and so before any later record with the same key is added.
	forget  func([]Waiting)
	history History
	machine string
	log     *slog.Logger
	// wake tells Run of new records or settings. turn holds a token during a send.
	wake, turn chan struct{}

	mu       sync.Mutex
	settings Settings
	saved    Saved
	queue    list.List // of Waiting, oldest first
	byKey    map[string]*list.Element
	size     int
	// open holds the latest record of each open incident, which a heartbeat repeats so that a
	// reader need not look far back.
	open       map[string][]byte
	experiment string
	// period is the open one, which every file repeats.
	period tally.Period
	// unannounced is set until a file has told of this start, or of this experiment.
	unannounced  bool
	lastAt       time.Time
	sent         int
	lastError    string
	failingSince time.Time
	dropping     bool
	// unread is what SetUnread was last told, and saidUnread what the last file said.
	unread, saidUnread bool
}

// NewOutbox carries on with what the ledger has kept. It sends nothing until it is asked to.
func NewOutbox(s Settings, saved Saved, waiting []Waiting, forget func([]Waiting), history History, log *slog.Logger) *Outbox {
	o := &Outbox{
		forget: forget, history: history, machine: machineID(), log: log, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1),
		settings: s, saved: saved, byKey: map[string]*list.Element{}, open: map[string][]byte{}, unannounced: true,
	}
	if o.saved.Instance == "" {
		o.saved.Instance = newID()
	}
	for _, w := range waiting {
		o.push(w)
	}
	return o
}

// Configure gives new settings a try at once.
func (o *Outbox) Configure(s Settings) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unannounced = o.unannounced || s.URL != o.settings.URL || s.Host != o.settings.Host
	o.settings = s
	pause.Wake(o.wake)
}

// SetExperiment names the experiment that the host is working on.
func (o *Outbox) SetExperiment(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if name != o.experiment {
		o.experiment, o.unannounced = name, true
		pause.Wake(o.wake)
	}
}

// SetUnread says whether the logs hold anything that Add has not had yet.
func (o *Outbox) SetUnread(unread bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unread = unread; o.saidUnread && !unread {
		pause.Wake(o.wake)
	}
}

// Crowded reports that whoever makes records should wait for some to leave. In an outage
// it soon stops saying so: the host's alerts need its log read.
func (o *Outbox) Crowded() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.size > o.settings.MaxBytes/2 && o.settings.Store != nil && (o.lastError == "" || time.Since(o.failingSince) < putLimit)
}

// Add queues records, and returns the changes for the ledger to store with them. While the
// archive cannot be written, the oldest are dropped past the bound.
func (o *Outbox) Add(now time.Time, incidents []incident.Incident, jobs []incident.Job) (changes []Waiting) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.settings.URL == "" || len(incidents)+len(jobs) == 0 {
		return nil
	}
	for _, job := range jobs {
		changes = append(changes, o.add(now, "job/"+job.ID, jobRecord(job))...)
	}
	for _, in := range incidents {
		records := incidentRecords(in)
		added := o.add(now, "incident/"+in.ID, records[0])
		if delete(o.open, in.ID); in.State == incident.Open && added != nil {
			o.open[in.ID] = added[0].Line
		}
		for _, r := range records[1:] {
			added = append(added, o.add(now, fmt.Sprint("fence/", in.ID, "/", in.Fence.At.Unix()), r)...)
		}
		changes = append(changes, added...)
	}
	return o.trimAndWake(changes)
}

// AddPeriods is Add for periods that have ended.
func (o *Outbox) AddPeriods(now time.Time, periods []tally.Period) (changes []Waiting) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range periods {
		if p.Seconds > 0 {
			changes = append(changes, o.add(now, "tally/"+p.ID, tallyRecord(p))...)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return o.trimAndWake(changes)
}

// SetOpenPeriod gives the counts so far. They leave with the next file, and do not cause one.
func (o *Outbox) SetOpenPeriod(p tally.Period) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.period = p
}

// add queues a record, and returns the one change for the ledger, or nil if it cannot be encoded.
func (o *Outbox) add(now time.Time, key string, r record) []Waiting {
	line, err := o.stamp(now, r).encode()
	if err != nil {
		o.lose(err.Error())
		return nil
	}
	o.push(Waiting{key, line})
	return []Waiting{{key, line}}
}

// trimAndWake drops the oldest records past MaxBytes during an outage, adds their removal to changes, and wakes Run.
func (o *Outbox) trimAndWake(changes []Waiting) []Waiting {
	for o.size > o.settings.MaxBytes && (o.settings.Store == nil || o.lastError != "") {
		changes = append(changes, o.remove(o.queue.Front()))
		o.lose("too many wait")
	}
	pause.Wake(o.wake)
	return changes
}

// stamp keeps the times rising when the clock steps back, since the latest record stands.
func (o *Outbox) stamp(now time.Time, r record) record {
	now = now.UTC().Truncate(time.Microsecond)
	if !now.After(o.lastAt) {
		now = o.lastAt.Add(time.Microsecond)
	}
	o.lastAt, r.At, r.Host, r.Instance = now, now, o.settings.Host, o.saved.Instance
	return r
}

func (o *Outbox) push(w Waiting) {
	if old := o.byKey[w.Key]; old != nil {
		o.remove(old)
	}
	o.byKey[w.Key] = o.queue.PushBack(w)
	o.size += len(w.Line)
}

func waitingIn(e *list.Element) Waiting {
	w, _ := e.Value.(Waiting) // the queue holds nothing else
	return w
}

// remove returns the change that takes the record out of the ledger too.
func (o *Outbox) remove(e *list.Element) Waiting {
	w := waitingIn(e)
	o.queue.Remove(e)
	delete(o.byKey, w.Key)
	o.size -= len(w.Line)
	return Waiting{Key: w.Key}
}

func (o *Outbox) lose(why string) {
	if o.saved.Dropped++; !o.dropping {
		o.dropping = true
		o.log.Error("dropping records: the archive will be incomplete", "why", why)
	}
}

// Save returns the JSON of what NewOutbox needs beside the records, or nil if there is no archive.
func (o *Outbox) Save() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.settings.URL == "" {
		return nil
	}
	text, _ := json.Marshal(o.saved) // plain data
	return text
}

// Health is zero if there is no archive.
func (o *Outbox) Health() Health {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.settings.URL == "" {
		return Health{}
	}
	h := Health{URL: o.settings.URL, Queued: o.queue.Len(), Sent: o.sent, Dropped: o.saved.Dropped, LastError: o.lastError}
	if o.settings.Store == nil {
		h.LastError = o.settings.Problem
	}
	return h
}
