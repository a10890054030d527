package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Request is one request that a Receiver saw.
type Request struct {
	Method, Path string
	Header       http.Header
	Body         []byte
	// Status is the reply's, or zero when the receiver was down.
	Status int
}

// Event is one delivery of the json webhook.
type Event struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	// Data is the whole incident, and Incident its fixed fields.
	Data     json.RawMessage `json:"data"`
	Incident Incident        `json:"-"`
}

// Incident holds the fields of the daemon's incidents that outside checks rely on.
type Incident struct {
	ID         string           `json:"id"`
	Host       string           `json:"host"`
	Cause      string           `json:"cause"`
	Area       string           `json:"area"`
	Blame      string           `json:"blame"`
	Verdict    string           `json:"verdict"`
	Summary    string           `json:"summary"`
	Reason     string           `json:"reason"`
	Next       string           `json:"next"`
	Jobs       []IncidentJob    `json:"jobs"`
	Actions    []IncidentAction `json:"actions"`
	FreedBytes int64            `json:"freed_bytes"`
}

// IncidentJob is a job that an Incident hit.
type IncidentJob struct {
	Crate     string `json:"crate"`
	Toolchain string `json:"toolchain"`
	Worker    string `json:"worker"`
	Blame     string `json:"blame"`
	Verdict   string `json:"verdict"`
	// Candidates holds the crates that it may be, when Crate is not known.
	Candidates []string `json:"candidates"`
}

// IncidentAction is something that the daemon did about an Incident.
type IncidentAction struct {
	Kind  string `json:"kind"`
	What  string `json:"what"`
	Why   string `json:"why"`
	Bytes int64  `json:"bytes"`
}

// Receiver is a webhook receiver on loopback. It is safe for concurrent use.
type Receiver struct {
	// URL takes requests on any path.
	URL string

	server *httptest.Server

	mu       sync.Mutex
	requests []Request
	status   int
	down     bool
	delay    time.Duration
}

// NewReceiver starts a Receiver that answers 200 at once.
func NewReceiver() *Receiver {
	r := &Receiver{status: http.StatusOK}
	r.server = httptest.NewServer(http.HandlerFunc(r.serve))
	r.URL = r.server.URL
	return r
}

func (r *Receiver) serve(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	r.mu.Lock()
	status, down, delay := r.status, r.down, r.delay
	r.mu.Unlock()
	if err != nil || down || Sleep(req.Context(), delay) != nil {
		status = 0
	}
	r.mu.Lock()
	r.requests = append(r.requests, Request{req.Method, req.URL.Path, req.Header, body, status})
	r.mu.Unlock()
	if status == 0 {
		panic(http.ErrAbortHandler) // net/http's way to drop the connection
	}
	w.WriteHeader(status)
}

// SetDown makes the receiver drop every connection without a reply, or stop doing so.
func (r *Receiver) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// SetStatus sets the status of later replies.
func (r *Receiver) SetStatus(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
}

// SetDelay makes later replies slow. A request whose sender gives up first
// counts as not delivered.
func (r *Receiver) SetDelay(delay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay = delay
}

// Requests returns every request so far, delivered or not.
func (r *Receiver) Requests() []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Events returns the requests that got a 2xx and are in the json format, in order.
func (r *Receiver) Events() []Event {
	var events []Event
	for _, req := range r.Requests() {
		var e Event
		if req.Status/100 == 2 && json.Unmarshal(req.Body, &e) == nil && json.Unmarshal(e.Data, &e.Incident) == nil {
			events = append(events, e)
		}
	}
	return events
}

// Find returns the first event that match accepts.
func (r *Receiver) Find(match func(Event) bool) (Event, bool) {
	for _, e := range r.Events() {
		if match(e) {
			return e, true
		}
	}
	return Event{}, false
}

// Close stops the receiver.
func (r *Receiver) Close() error {
	r.server.CloseClientConnections()
	r.server.Close()
	return nil
}
