package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// memory is a Store for a fake clock.
type memory struct {
	mu    sync.Mutex
	files map[string]string
	// fault, if set, is called once a put has stored its file, and gives its result.
	fault  func(context.Context) error
	opened int
}

func (m *memory) put(ctx context.Context, name string, body []byte) error {
	m.mu.Lock()
	fault := m.fault
	m.files[name] = string(body)
	m.mu.Unlock()
	if fault != nil {
		return fault(ctx)
	}
	return nil
}

func (m *memory) setFault(fault func(context.Context) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

func (m *memory) list(_ context.Context, _ string, visit func(string)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.files {
		visit(name)
	}
	return nil
}

func (m *memory) open(_ context.Context, name string) (io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.opened++
	return io.NopCloser(strings.NewReader(m.files[name])), nil
}

// vm is a running outbox, and what its ledger would hold.
type vm struct {
	*Outbox
	stop   func()
	mu     sync.Mutex
	ledger map[string]bool
}

func startVM(t *testing.T, store Store, host string, maxBytes int) *vm {
	t.Helper()
	v := &vm{ledger: map[string]bool{}}
	v.Outbox = NewOutbox(Settings{URL: "s3://b", Store: store, Host: host, MaxBytes: maxBytes}, Saved{}, nil, v.store, nil, slog.New(slog.DiscardHandler))
	v.SetExperiment("pr-1")
	ctx, stop := context.WithCancel(t.Context())
	v.stop = stop
	go v.Run(ctx)
	return v
}

func (v *vm) store(changes []Waiting) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range changes {
		if v.ledger[w.Key] = true; w.Line == nil {
			delete(v.ledger, w.Key)
		}
	}
}

func (v *vm) stored() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.ledger)
}

func (v *vm) fail(id, crate string) {
	in := incident.Incident{ID: "i", State: incident.Open, OpenedAt: time.Now(), Experiment: "pr-1", Severity: incident.Critical, Resource: incident.DockerDisk}
	in.Largest = []incident.Usage{{What: "the agent's log", Bytes: 5}}
	job := incident.Job{ID: id, Incident: "i", At: time.Now(), Job: crater.Job{Crate: crate, Blame: crater.BlameHost}}
	v.store(v.Add(time.Now(), []incident.Incident{in}, []incident.Job{job}))
}

func read(t *testing.T, store Store, q Query) (hosts []Host, skipped []string) {
	t.Helper()
	q.Skipped = func(name string, why error) { skipped = append(skipped, name+": "+why.Error()) }
	if err := Read(t.Context(), store, q, func(h Host) error {
		hosts = append(hosts, h)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return hosts, skipped
}

func TestARecordLeavesInHalfAMinuteThoughATryHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		v := startVM(t, store, "h", 1<<20)
		time.Sleep(gather + time.Millisecond) // just after a file has left
		store.setFault(func(ctx context.Context) error {
			store.setFault(nil)
			<-ctx.Done()
			return ctx.Err()
		})
		v.fail("a", "a-1.0.0")
		time.Sleep(30 * time.Second)
		if h := v.Health(); h.Queued != 0 || h.LastError != "" || v.stored() != 0 {
			t.Errorf("got %+v, and %d in the ledger", h, v.stored())
		}
		if hosts, _ := read(t, store, Query{}); len(store.files) != 3 || len(hosts[0].Incidents[0].Jobs) != 1 {
			t.Errorf("%d files gave %+v", len(store.files), hosts)
		}
	})
}

func TestARecordThatChangesWhileItIsSentIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		v := startVM(t, store, "h", 1<<20)
		store.setFault(func(context.Context) error {
			store.setFault(nil)
			v.fail("a", "named-1.0.0")
			return nil
		})
		v.fail("a", "")
		if time.Sleep(2 * gather); v.stored() != 2 {
			t.Errorf("the ledger has %d records", v.stored())
		}
		time.Sleep(sendEvery)
		if hosts, _ := read(t, store, Query{}); len(hosts[0].Incidents[0].Jobs) != 1 || hosts[0].Incidents[0].Jobs[0].Crate != "named-1.0.0" {
			t.Errorf("got %+v", hosts)
		}
	})
}

func TestInAnOutageTheOutboxDropsTheOldestAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		v := startVM(t, store, "h", 3*maxFile)
		store.setFault(func(context.Context) error { return errors.New("down") })
		time.Sleep(2 * gather)
		const jobs = 20_000
		for i := range jobs {
			v.fail(fmt.Sprint(i), fmt.Sprintf("c%d-1.0.0", i))
		}
		h := v.Health()
		if h.Dropped == 0 || h.Dropped+h.Queued != jobs+1 || v.stored() != h.Queued {
			t.Fatalf("got %+v, and %d in the ledger", h, v.stored())
		}
		store.setFault(nil)
		if err := v.Finish(t.Context()); err != nil {
			t.Fatal(err)
		}
		hosts, _ := read(t, store, Query{})
		s, _ := hosts[0].Summarise(time.Now(), incident.Filter{})
		if s.Ending != Incomplete || s.Dropped != h.Dropped || s.Failed != jobs-h.Dropped || len(store.files) < 3 || s.Filled[0].What != "the agent's log" {
			t.Errorf("%d files gave %+v", len(store.files), s)
		}
	})
}

func TestAnEndWithAnythingLeftIsIncomplete(t *testing.T) {
	fence := []incident.Incident{{ID: "f", Fence: incident.Fence{Stage: incident.Stopping}}}
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		want := func(host string, ending Ending, unread, unsent bool) {
			t.Helper()
			hosts, _ := read(t, store, Query{Host: host})
			if s, _ := hosts[0].Summarise(time.Now(), incident.Filter{}); s.Ending != ending || s.Unread != unread || s.Unsent != unsent {
				t.Errorf("got %+v", s)
			}
		}
		v := startVM(t, store, "fenced", 1<<20)
		v.SetUnread(true)
		v.Add(time.Now(), fence, nil)
		time.Sleep(time.Minute)
		want("fenced", Incomplete, true, false)
		v.SetUnread(false)
		time.Sleep(sendEvery)
		want("fenced", Fenced, false, false)
		v.stop()

		v = startVM(t, store, "cut-off", 1<<20)
		v.stop()
		for i := range 10_000 {
			v.fail(fmt.Sprint(i), "a-1.0.0")
		}
		if !v.Crowded() || v.Health().Dropped > 0 {
			t.Errorf("an archive that works should hold its reader back, and got %+v", v.Health())
		}
		store.setFault(func(context.Context) error { return refusal("no") })
		_ = v.Finish(t.Context())
		want("cut-off", Incomplete, false, true)
	})
}

func TestAHostThatLostLinesIsIncomplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		run := func(host, machine string, incidents ...incident.Incident) {
			v := startVM(t, store, host, 1<<20)
			v.stop()
			v.machine = machine
			v.Add(time.Now(), incidents, nil)
			if err := v.Finish(t.Context()); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
		}
		run("gap", "a", incident.Incident{ID: "b", Cause: incident.Blind, Uncounted: true})
		run("new-ledger", "b")
		run("new-ledger", "b")
		run("new-vm", "c")
		run("new-vm", "d")
		for host, want := range map[string]Ending{"gap": Incomplete, "new-ledger": Incomplete, "new-vm": Stopped} {
			hosts, _ := read(t, store, Query{Host: host})
			if s, _ := hosts[0].Summarise(time.Now(), incident.Filter{}); s.Ending != want {
				t.Errorf("got %+v", s)
			}
		}
	})
}

func TestEndings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memory{files: map[string]string{}}
		vms := map[string]*vm{}
		for _, name := range []string{"stopped", "vanished", "unended", "fenced", "moved-on", "reused"} {
			vms[name] = startVM(t, store, name, 1<<20)
			vms[name].fail("a", "a-1.0.0")
		}
		vms["fenced"].Add(time.Now(), []incident.Incident{{ID: "f", Fence: incident.Fence{Stage: incident.Stopping}}}, nil)
		time.Sleep(time.Minute)
		vms["moved-on"].SetExperiment("pr-2")
		for _, name := range []string{"stopped", "vanished", "fenced", "reused"} {
			vms[name].stop()
		}
		if err := vms["stopped"].Finish(t.Context()); err != nil {
			t.Fatal(err)
		}
		startVM(t, store, "reused", 1<<20)
		time.Sleep(72 * time.Hour)

		hosts, _ := read(t, store, Query{})
		for _, h := range hosts {
			s, _ := h.Summarise(time.Now(), incident.Filter{Experiment: "pr-1"})
			if h.Name == "reused" && (s.Ending != Unended || s.EarlierVanished != 1) || h.Name != "reused" && string(s.Ending) != h.Name || s.Failed != 1 {
				t.Errorf("got %+v", s)
			}
		}
		if len(hosts) != len(vms) || store.opened > 20 {
			t.Errorf("%d hosts took %d of %d files", len(hosts), store.opened, len(store.files))
		}
		if hosts, _ = read(t, store, Query{Host: "unended", Since: time.Now()}); len(hosts) != 1 || len(hosts[0].Incidents) != 1 {
			t.Errorf("an incident that has been open for days is lost: %+v", hosts)
		}
	})
}

func TestAStopInsistsUnlessItIsRefused(t *testing.T) {
	for fault, want := range map[error]time.Duration{errors.New("down"): 10 * time.Second, refusal("no"): 0} {
		synctest.Test(t, func(t *testing.T) {
			v := startVM(t, &memory{files: map[string]string{}, fault: func(context.Context) error { return fault }}, "h", 1<<20)
			v.stop()
			v.fail("a", "a-1.0.0")
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			began := time.Now()
			if err := v.Finish(ctx); err == nil || time.Since(began) != want || v.stored() != 2 {
				t.Errorf("%v: %v after %s", fault, err, time.Since(began))
			}
		})
	}
}

func TestDamagedFilesAreSkippedAndNamed(t *testing.T) {
	store := &memory{files: map[string]string{}}
	const job = `{"version":1,"type":"job","host":"h","later":true,"job":{"id":"%s","incident":"i"}}`
	for name, lines := range map[string][]string{
		"good": {fmt.Sprintf(job, "a"), "", `{"version":1,"type":"later","host":"h"}`}, "cut": {fmt.Sprintf(job, "b")},
		"newer": {`{"version":2,"job":"other"}`}, "text": {fmt.Sprintf(job, "c"), "{"}, "foreign": {`{"a":1}`},
	} {
		if err := putLines(t.Context(), store, name+suffix, [][]byte{[]byte(strings.Join(lines, "\r\n"))}); err != nil {
			t.Fatal(err)
		}
	}
	store.files["cut"+suffix] = store.files["cut"+suffix][:len(store.files["cut"+suffix])-3]
	store.files["empty"+suffix], store.files["README"] = "", "not ours"
	hosts, skipped := read(t, store, Query{})
	if slices.Sort(skipped); len(skipped) != 5 || !strings.Contains(skipped[3], "newer.jsonl.gz: it has format 2") || len(hosts) != 1 || hosts[0].Incidents[0].JobCount != 1 {
		t.Errorf("of %v, got %+v and skipped %q", slices.Collect(maps.Keys(store.files)), hosts, skipped)
	}
}

func TestTokensInQuotedAddressesAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"fetch https://bot:a&b@c@example.org/x failed":                     "fetch https://(hidden)@example.org/x failed",
		"https://example.org/x?rev=1&access_token=abc&X-Amz-Signature=d e": "https://example.org/x?rev=1&access_token=(hidden)&X-Amz-Signature=(hidden) e",
	} {
		line, _ := record{Incident: &incident.Incident{Summary: text}}.encode()
		var got record
		if err := json.Unmarshal(line, &got); err != nil || got.Incident.Summary != want {
			t.Errorf("got %s, error %v", line, err)
		}
	}
}

func TestJobsThatAreCountedButNotOnRecordAreAGap(t *testing.T) {
	host := Host{Incidents: []incident.Incident{{JobCount: 3, Jobs: make([]incident.Job, 1)}}}
	if s, _ := host.Summarise(time.Now(), incident.Filter{}); s.Unlisted != 2 {
		t.Errorf("got %+v", s)
	}
}

// unreadable lists its files, and gives none.
type unreadable struct{ *memory }

func (unreadable) open(context.Context, string) (io.ReadCloser, error) {
	return nil, refusal("not allowed")
}

func TestAReaderGivesUpOnAStoreThatGivesNoFile(t *testing.T) {
	store, skipped := unreadable{&memory{files: map[string]string{}}}, 0
	for i := range 1000 {
		store.files[fmt.Sprint(i, suffix)] = ""
	}
	err := Read(t.Context(), store, Query{Skipped: func(string, error) { skipped++ }}, func(Host) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "not allowed") || skipped >= maxMisses {
		t.Errorf("skipped %d, error %v", skipped, err)
	}
}
