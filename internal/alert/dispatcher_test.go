package alert

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func webhookIDs(requests []received) []string {
	var all []string
	for _, r := range requests {
		all = append(all, r.request.Header.Get("Webhook-Id"))
	}
	return all
}

func TestAddress(t *testing.T) {
	pager := receiver("pager", JSON)
	pager.MinSeverity = incident.Critical
	h := newHarness(receiver("chat", JSON), pager)
	seen := map[string]bool{}
	for _, c := range []struct {
		kind             incident.EventType
		before, severity incident.Severity
		want             []string
	}{
		{incident.EventOpened, "", incident.Info, nil},
		{incident.EventOpened, "", incident.Warning, []string{"chat opened open"}},
		{incident.EventUpdated, incident.Warning, incident.Critical, []string{"chat updated open", "pager opened open"}},
		{incident.EventResolved, incident.Warning, incident.Warning, []string{"chat resolved resolved"}},
		{incident.EventResolved, incident.Warning, incident.Critical, []string{"chat resolved resolved", "pager opened open", "pager resolved resolved"}},
		{incident.EventResolved, "", incident.Warning, []string{"chat opened open", "chat resolved resolved"}},
	} {
		e := event(c.kind, "a", c.before, c.severity)
		var got []string
		for _, m := range h.Address(e) {
			got = append(got, fmt.Sprint(m.Receiver, " ", strings.TrimPrefix(string(m.Event.Type), "incident."), " ", m.Event.Data.State))
			if seen[m.ID] {
				t.Errorf("ID %s is used twice", m.ID)
			}
			seen[m.ID] = true
		}
		equal(t, fmt.Sprint(c.kind, " from ", c.before, " to ", c.severity), got, c.want)
		equal(t, "IDs of the same event", ids(h.Address(e)), ids(h.Address(e)))
	}
}

func TestALongOutageLosesNothingAndLogsTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := simulate(t, receiver("r", JSON))
		h.answerWith(status(http.StatusServiceUnavailable))
		messages := h.tell(opened("a"), updated("a"), resolved("a"))
		h.Enqueue(messages)
		pass(3 * time.Hour)
		tries := h.got()
		if health := h.Health()[0]; health.Queued != 3 || health.Failed != len(tries) || !strings.Contains(health.LastError, "503") {
			t.Errorf("during the outage: %+v", health)
		}
		if first := tries[1].at.Sub(tries[0].at); first > time.Second {
			t.Errorf("first retry after %v", first)
		}
		for i := 10; i < len(tries); i++ {
			if gap := tries[i].at.Sub(tries[i-1].at); gap < 15*time.Second || gap > 31*time.Second {
				t.Fatalf("try %d came after %v", i, gap)
			}
			if !bytes.Equal(tries[i].body, tries[0].body) || tries[i].request.Header.Get("Webhook-Timestamp") != fmt.Sprint(tries[i].at.Unix()) {
				t.Fatalf("try %d has another body, or a stale timestamp", i)
			}
		}

		h.answerWith(status(http.StatusNoContent))
		pass(time.Minute)
		equal(t, "sent", slices.Compact(webhookIDs(h.got())), ids(messages))
		equal(t, "done", h.doneIDs(), ids(messages))
		equal(t, "health", h.Health(), []Health{{Name: "r", Format: JSON, Sent: 3, Failed: len(tries)}})
		if n := strings.Count(h.logged(), "\n"); n != 2 {
			t.Errorf("%d log lines:\n%s", n, h.logged())
		}
	})
}

func TestRetryAfterIsKeptEvenWhenStopping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := simulate(t, receiver("r", JSON))
		h.answerWith(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "120")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		h.tell(opened("a"))
		pass(130 * time.Second)
		h.stop()
		if got := h.got(); len(got) != 2 || got[1].at.Sub(got[0].at) != 2*time.Minute {
			t.Errorf("%d tries, want 2 that are two minutes apart", len(got))
		}
	})
}

func TestRateLimits(t *testing.T) {
	for format, want := range map[Format]time.Duration{JSON: 0, Slack: time.Second, Discord: 2 * time.Second, Zulip: time.Second / 2} {
		synctest.Test(t, func(t *testing.T) {
			h := simulate(t, receiver("r", format))
			h.tell(opened("a"), opened("b"), opened("c"))
			pass(time.Minute)
			if got := h.got(); len(got) != 3 || got[2].at.Sub(got[0].at) != 2*want {
				t.Errorf("%s: want 3 requests, %v apart", format, want)
			}
		})
	}
}

func TestAPoisonMessageIsGivenUp(t *testing.T) {
	for code, within := range map[int]time.Duration{
		http.StatusBadRequest:          2 * time.Second,
		http.StatusInternalServerError: 61 * time.Minute,
		http.StatusBadGateway:          25 * time.Hour,
	} {
		synctest.Test(t, func(t *testing.T) {
			h := simulate(t, receiver("r", JSON))
			h.answerWith(func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte("poison")) {
					w.WriteHeader(code)
				}
			})
			messages := h.tell(opened("poison"), opened("b"))
			pass(within)
			equal(t, fmt.Sprint("done after ", code), h.doneIDs(), ids(messages))
			if health := h.Health()[0]; health.Sent != 1 || health.Dropped != 1 {
				t.Errorf("after %d: %+v", code, health)
			}
		})
	}
}

func TestAURLThatIsGoneIsNotCalledAgain(t *testing.T) {
	for format, code := range map[Format]int{JSON: http.StatusGone, Discord: http.StatusNotFound} {
		synctest.Test(t, func(t *testing.T) {
			r := receiver("r", format)
			h := simulate(t, r)
			h.answerWith(status(code))
			h.tell(opened("a"), opened("b"))
			pass(time.Hour)
			r.MinSeverity = incident.Info
			h.SetReceivers([]Receiver{r})
			h.tell(opened("c"))
			pass(time.Hour)
			if health := h.Health()[0]; len(h.got()) != 1 || health.Dropped != 3 || len(h.doneIDs()) != 3 || health.LastError == "" {
				t.Errorf("%s: %d requests, and %+v", format, len(h.got()), health)
			}
			r.URL += "/new"
			h.SetReceivers([]Receiver{r})
			h.answerWith(status(http.StatusOK))
			h.tell(opened("d"))
			if pass(time.Minute); h.Health()[0].Sent != 1 {
				t.Errorf("%s, with a new url: %+v", format, h.Health())
			}
		})
	}
}

func TestEachUpdateGoesToItsAudience(t *testing.T) {
	d := NewDispatcher([]Receiver{receiver("program", JSON), receiver("person", Slack)}, func(Message) {}, slog.New(slog.DiscardHandler))
	for audience, want := range map[incident.Audience][]string{
		incident.Everyone: {"program", "person"}, incident.Programs: {"program"}, incident.People: {"person"},
	} {
		e := updated("a")
		e.For = audience
		var got []string
		for _, m := range d.Address(e) {
			got = append(got, m.Receiver)
		}
		equal(t, "receivers", got, want)
	}
}

func TestAMessageThatBlocksNothingIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := simulate(t, receiver("r", JSON))
		h.answerWith(status(http.StatusUnauthorized))
		h.tell(opened("a"))
		pass(5 * time.Hour)
		if health := h.Health()[0]; health.Queued != 1 || health.Dropped != 0 {
			t.Errorf("%+v", health)
		}
	})
}

func TestASlowReceiverDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := simulate(t, receiver("slow", JSON), receiver("quick", JSON))
		h.answerWith(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Host == "slow.invalid" {
				hang(w, r)
			}
		})
		h.tell(opened("a"), resolved("a"))
		pass(0)
		equal(t, "health", h.Health(), []Health{{Name: "slow", Format: JSON, Queued: 2}, {Name: "quick", Format: JSON, Sent: 2}})
		pass(requestTimeout)
		if got := h.Health()[0].LastError; got != "no answer in time" {
			t.Errorf("last error %q", got)
		}
	})
}

func TestAFullQueueDropsSupersededUpdatesFirst(t *testing.T) {
	h := newHarness(receiver("r", JSON))
	keep := h.tell(opened("a"), opened("b"), updated("b"))
	for i := range 2 * maxQueued {
		e := updated("a")
		e.Data.JobCount += i
		h.tell(e)
	}
	keep = append(keep, h.tell(resolved("a"))...)
	for _, m := range keep {
		if slices.Contains(h.doneIDs(), m.ID) {
			t.Errorf("dropped %s of %s", m.Event.Type, m.Event.Data.ID)
		}
	}
	for i := range maxQueued {
		h.tell(opened(fmt.Sprint(i)))
	}
	const dropped = 2*maxQueued + 4
	equal(t, "health", h.Health(), []Health{{Name: "r", Format: JSON, Queued: maxQueued, Dropped: dropped}})
	if len(h.doneIDs()) != dropped || strings.Count(h.logged(), "\n") != 1 {
		t.Errorf("%d done, and logged:\n%s", len(h.doneIDs()), h.logged())
	}
}

func TestStopping(t *testing.T) {
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		done   int
		takes  time.Duration
	}{
		"recovered": {status(http.StatusOK), 2, 0},
		"failing":   {status(http.StatusBadGateway), 0, 0},
		"hung":      {hang, 0, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := simulate(t, receiver("r", JSON))
			h.answerWith(status(http.StatusBadGateway))
			h.tell(opened("a"), resolved("a"))
			pass(time.Minute)
			h.answerWith(c.answer)
			start := time.Now()
			h.stop()
			if took := time.Since(start); len(h.doneIDs()) != c.done || took != c.takes {
				t.Errorf("%s: %d done in %v, want %d in %v", name, len(h.doneIDs()), took, c.done, c.takes)
			}
		})
	}
}

func TestSetReceiversKeepsQueuesByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := simulate(t, receiver("kept", JSON), receiver("gone", JSON))
		h.answerWith(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/mended" {
				w.WriteHeader(http.StatusNotFound)
			}
		})
		messages := h.tell(opened("a"))
		pass(time.Minute)

		kept, added := receiver("kept", JSON), receiver("added", Slack)
		kept.URL, added.URL = kept.URL+"mended", added.URL+"mended"
		h.SetReceivers([]Receiver{kept, added})
		pass(0)
		equal(t, "done", slices.Sorted(slices.Values(h.doneIDs())), slices.Sorted(slices.Values(ids(messages))))

		h.Enqueue([]Message{{ID: "restored", Receiver: "gone"}})
		equal(t, "done for a receiver that is gone", h.doneIDs()[2:], []string{"restored"})
		h.tell(opened("b"))
		pass(time.Minute)
		if health := h.Health(); len(health) != 2 || health[0].Sent != 2 || health[1].Sent != 1 {
			t.Errorf("%+v", health)
		}
	})
}
