package alert

import (
	"bytes"
	"context"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

var rewrite = flag.Bool("update", false, "rewrite the golden files")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *rewrite {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", path, diff)
	}
}

var onset = time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)

func sample() incident.Incident {
	const id = "7f3a9c21"
	return incident.Incident{
		ID: id, Host: "crater-7", Resource: incident.DockerDisk,
		Cause: crater.CauseDiskFull, Area: crater.AreaDocker, Blame: crater.BlameHost,
		Verdict: incident.Confirmed, Severity: incident.Critical, State: incident.Open,
		OpenedAt: onset, UpdatedAt: onset.Add(12 * time.Second),
		Summary: "docker disk (/, 30 GiB) is 100% full",
		Reason:  "the disk had 0 B free when the job failed",
		Next:    "Jobs can start again.",
		Readings: []incident.Reading{
			{Resource: incident.DockerDisk, At: onset, State: probes.StateOK, Path: "/", UsedPercent: 100, TotalBytes: 30 << 30},
			{Resource: incident.DockerDisk, At: onset.Add(12 * time.Second), State: probes.StateOK, Path: "/", UsedPercent: 30, TotalBytes: 30 << 30, FreeBytes: 21 << 30},
		},
		JobCount: 3,
		Jobs: []incident.Job{{
			ID: "f1", Incident: id, At: onset, Verdict: incident.Confirmed,
			Job: crater.Job{
				Crate: "serde_json-1.0.140", Cause: crater.CauseDiskFull, Area: crater.AreaDocker, Blame: crater.BlameHost,
				Evidence: []crater.Evidence{{Line: 41, Text: "write <root>/meta.db: no space left on device"}},
			},
		}},
		ActionCount: 3,
		Actions: []incident.Action{{
			At: onset.Add(time.Second), Kind: incident.ContainerLog, What: "crater-agent", Why: "over its limit", Bytes: 19 << 30, Incident: id,
		}},
		Totals:     []incident.Total{{Kind: incident.ContainerLog, Count: 1, Bytes: 19 << 30}, {Kind: incident.Image, Count: 2, Bytes: 2 << 30}},
		FreedBytes: 21 << 30, HeldSeconds: 11.6,
		Largest: []incident.Usage{{What: "the agent's log", Bytes: 19 << 30}},
		Kept:    []incident.Kept{{Kind: incident.Image, What: "postgres:16", Count: 2, Why: "not crater's", Bytes: 1 << 30}},
	}
}

// event is news, dated now, of a sample incident.
func event(kind incident.EventType, id string, before, severity incident.Severity) incident.Event {
	in := sample()
	in.ID, in.Severity, in.OpenedAt = id, severity, time.Now()
	if kind == incident.EventResolved {
		in.State, in.ResolvedAt = incident.Resolved, time.Now()
	}
	return incident.Event{Type: kind, Timestamp: time.Now(), Data: in, Before: before}
}

func opened(id string) incident.Event { return event(incident.EventOpened, id, "", incident.Critical) }

func updated(id string) incident.Event {
	return event(incident.EventUpdated, id, incident.Critical, incident.Critical)
}

func resolved(id string) incident.Event {
	return event(incident.EventResolved, id, incident.Critical, incident.Critical)
}

type received struct {
	at      time.Time
	request *http.Request
	body    []byte
}

// harness is a Dispatcher and all that came out of it.
type harness struct {
	*Dispatcher
	// stop cancels Run and waits for it.
	stop func()

	seen     sync.Mutex
	requests []received
	finished []Message
	logs     bytes.Buffer
	answer   http.HandlerFunc
}

func newHarness(receivers ...Receiver) *harness {
	h := &harness{answer: status(http.StatusOK)}
	h.Dispatcher = NewDispatcher(receivers, func(m Message) {
		h.seen.Lock()
		defer h.seen.Unlock()
		h.finished = append(h.finished, m)
	}, slog.New(slog.NewTextHandler(h, nil)))
	return h
}

func (h *harness) start(t *testing.T) *harness {
	ctx, cancel := context.WithCancel(t.Context())
	var run sync.WaitGroup
	run.Go(func() { h.Run(ctx) })
	h.stop = func() { cancel(); run.Wait() }
	t.Cleanup(h.stop)
	return h
}

// simulate runs a Dispatcher on synctest's clock, answering its requests in
// memory. Its receivers need no real URL.
func simulate(t *testing.T, receivers ...Receiver) *harness {
	h := newHarness(receivers...)
	h.client.Transport = h
	return h.start(t)
}

func receiver(name string, format Format) Receiver {
	return Receiver{Name: name, Format: format, MinSeverity: incident.Warning, URL: "http://" + name + ".invalid/"}
}

func (h *harness) Write(p []byte) (int, error) {
	h.seen.Lock()
	defer h.seen.Unlock()
	return h.logs.Write(p)
}

func (h *harness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	h.seen.Lock()
	h.requests = append(h.requests, received{time.Now(), r, body})
	answer := h.answer
	h.seen.Unlock()
	answer(w, r)
}

func (h *harness) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r.Clone(r.Context()))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func (h *harness) answerWith(answer http.HandlerFunc) {
	h.seen.Lock()
	defer h.seen.Unlock()
	h.answer = answer
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func (h *harness) tell(events ...incident.Event) []Message {
	var all []Message
	for _, e := range events {
		all = append(all, h.Address(e)...)
	}
	h.Enqueue(all)
	return all
}

func (h *harness) got() []received {
	h.seen.Lock()
	defer h.seen.Unlock()
	return slices.Clone(h.requests)
}

func (h *harness) doneIDs() []string {
	h.seen.Lock()
	defer h.seen.Unlock()
	return ids(h.finished)
}

func (h *harness) logged() string {
	h.seen.Lock()
	defer h.seen.Unlock()
	return h.logs.String()
}

func ids(messages []Message) []string {
	var all []string
	for _, m := range messages {
		all = append(all, m.ID)
	}
	return all
}

// pass moves synctest's clock on, and lets everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
