package alert

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func TestRequestsOnTheWire(t *testing.T) {
	receivers := map[string]Receiver{
		"/hook":                         {Format: JSON},
		"/services/T0/B0/x":             {Format: Slack},
		"/api/webhooks/1/x?thread_id=7": {Format: Discord},
		"/":                             {Format: Zulip, User: "bot@example.org", Secret: "key", Channel: "t-infra"},
		"/prefix/api/v2/alerts":         {Format: Alertmanager, Secret: "token"},
	}
	if len(receivers) != len(protocols) {
		t.Error("every format needs a receiver here")
	}
	for path, r := range receivers {
		t.Run(string(r.Format), func(t *testing.T) {
			h := newHarness()
			server := httptest.NewServer(h)
			defer server.Close()
			r.URL = server.URL + path
			e := incident.Event{Type: incident.EventOpened, Timestamp: onset.Add(12 * time.Second), Data: sample()}
			req, err := r.render(newMessage(r, e), e.Timestamp)
			must(t, err)
			must(t, post(t.Context(), newClient(), req))

			got := h.got()[0]
			var out bytes.Buffer
			fmt.Fprintln(&out, got.request.Method, got.request.RequestURI)
			for _, name := range []string{"Content-Type", "Authorization", "Webhook-Timestamp", "Webhook-Signature"} {
				if value := got.request.Header.Get(name); value != "" {
					fmt.Fprintf(&out, "%s: %s\n", name, value)
				}
			}
			out.WriteString("\n")
			if json.Indent(&out, got.body, "", "  ") != nil {
				out.Write(got.body)
			}
			golden(t, string(r.Format)+".http", out.String()+"\n")
		})
	}
}

func TestText(t *testing.T) {
	over := sample()
	over.State, over.ResolvedAt = incident.Resolved, onset.Add(95*time.Second)
	dry := sample()
	dry.DryRun, dry.FreedBytes, dry.HeldSeconds, dry.Readings, dry.Next = true, 0, 0, nil, "Free space by hand."
	stuck := sample()
	stuck.Totals, stuck.FreedBytes, stuck.Stuck, stuck.Holding, stuck.Next = nil, 0, true, true, "Replace the host."
	stuck.Readings[1].UsedPercent, stuck.Actions[0].Error = 100, "permission denied"
	stuck.JobCount = 1200
	bare := incident.Incident{Host: "crater-7", Cause: incident.Test, Severity: incident.Info, Summary: "a test alert"}
	golden(t, "text.txt", strings.Join([]string{describe.Text(sample()), describe.Text(over), describe.Text(dry), describe.Text(stuck), describe.Text(bare)}, "\n\n")+"\n")
}

// The example is the one in the Standard Webhooks reference libraries' tests.
func TestSignatureMatchesTheStandard(t *testing.T) {
	key, err := signingKey("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
	must(t, err)
	got := sign(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`))
	if want := "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="; got != want {
		t.Errorf("signature %s, want %s", got, want)
	}
}

func TestSendSignsWhatItSends(t *testing.T) {
	h := newHarness()
	server := httptest.NewServer(h)
	defer server.Close()
	must(t, Send(t.Context(), Receiver{Format: JSON, URL: server.URL, Secret: "plain words"}, opened("a")))
	got := h.got()[0]
	header := got.request.Header
	mac := hmac.New(sha256.New, []byte("plain words"))
	fmt.Fprintf(mac, "%s.%s.%s", header.Get("webhook-id"), header.Get("webhook-timestamp"), got.body)
	if want := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)); header.Get("webhook-signature") != want {
		t.Errorf("signature %q, want %q", header.Get("webhook-signature"), want)
	}
}

func TestValidate(t *testing.T) {
	for want, r := range map[string]Receiver{
		"not a format":      {Format: "irc", URL: "https://example.org"},
		"not a web address": {Format: Slack, URL: "example.org/hook"},
		"not base64":        {Format: JSON, URL: "https://example.org", Secret: "whsec_!"},
	} {
		if err := r.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for format := range protocols {
		must(t, receiver("good", format).Validate())
	}
}

// quoting returns an incident with text in every untrusted field, and n
// entries in every list.
func quoting(text string, n int) incident.Event {
	in := sample()
	in.Host, in.Summary, in.Reason, in.Next = text, text, text, "Free some space."
	in.JobCount, in.ActionCount, in.HeldSeconds = n+7, 0, math.NaN()
	in.Jobs = slices.Repeat([]incident.Job{{Victim: text, Job: crater.Job{
		Source: text, Crate: text, Toolchain: text, Experiment: text, Worker: text,
		Evidence: slices.Repeat([]crater.Evidence{{Text: text}}, 5), Candidates: slices.Repeat([]string{text}, 8),
	}}}, n)
	in.Actions = slices.Repeat([]incident.Action{{What: text, Why: text, Error: text}}, n)
	in.Readings = slices.Repeat([]incident.Reading{{Path: text, Detail: text}}, n)
	in.Largest = slices.Repeat([]incident.Usage{{What: text, Path: text}}, n)
	in.Kept = slices.Repeat([]incident.Kept{{What: text, Why: text}}, n)
	return incident.Event{Type: incident.EventOpened, Timestamp: onset, Data: in}
}

func TestAnyTextIsHarmlessAndFits(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"@everyone", "@here", "@**all**", "@_**x**", "@\x00**all**", "<!channel>", "<@123>", "[a](http://b)", "```", "`", "\n```\n",
		"\x1b[2J", "\u009b", "\u202e", "\u2028", "\x00", "\xff", "\\", "&", "*", "😀", "word ",
	})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "pieces"), "")
		text = strings.Repeat(text, rapid.SampledFrom([]int{1, 30, 1000}).Draw(t, "repeat"))
		n := rapid.SampledFrom([]int{0, 1, 20}).Draw(t, "entries")
		e := quoting(text, n)
		if plain := describe.Text(e.Data); !utf8.ValidString(plain) || strings.ContainsFunc(plain, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Fatalf("not safe for a terminal: %q", plain)
		}
		m := Message{Event: cut(e)}
		body := func(format Format) []byte {
			req, err := receiver("r", format).render(m, onset)
			if err != nil {
				t.Fatal(err)
			}
			return req.body
		}
		check := func(text string, limit int, banned ...string) {
			if len(text) > limit || !utf8.ValidString(text) || !strings.Contains(text, "Free some space.") {
				t.Fatalf("%d bytes of at most %d, or the next step is lost: %q", len(text), limit, text)
			}
			for _, word := range append(banned, "@everyone", "@here", "@*", "@_", "\x00") {
				if strings.Contains(text, word) {
					t.Fatalf("%q is in %q", word, text)
				}
			}
		}

		var event incident.Event
		var slack slackMessage
		var discord discordMessage
		zulip, err := url.ParseQuery(string(body(Zulip)))
		if err != nil || json.Unmarshal(body(JSON), &event) != nil || json.Unmarshal(body(Slack), &slack) != nil || json.Unmarshal(body(Discord), &discord) != nil {
			t.Fatal("a body does not parse")
		}
		if in := event.Data; len(body(JSON)) >= 20_000 || in.JobCount != n+7 || in.ActionCount != n || in.Jobs == nil || in.Actions == nil || in.Readings == nil {
			t.Fatalf("json is too long, or lost a count or a list: %s", body(JSON))
		}
		check(slack.Text, 4000, "<", ">")
		check(discord.Content, 2000)
		if bare := discordEscaped.ReplaceAllString(discord.Content, ""); strings.ContainsAny(bare, "\\*_`<[") {
			t.Fatalf("markup is left in %q", discord.Content)
		}
		content := zulip.Get("content")
		check(content, 10_000)
		if topic := utf8.RuneCountInString(zulip.Get("topic")); strings.Count(content, "```") != 2 || topic < 1 || topic > 60 {
			t.Fatalf("broken block or topic: %v", zulip)
		}
	})
}

var discordEscaped = regexp.MustCompile(`\\.`)

func TestCutKeepsTheFirstOfManyAndLeavesTheCallersCopy(t *testing.T) {
	e := opened("a")
	e.Data.Jobs, e.Data.Actions = slices.Repeat(e.Data.Jobs, 400), slices.Repeat(e.Data.Actions, 300)
	e.Data.Jobs[0].Crate = "first"
	got := cut(e).Data
	if len(got.Jobs) < 20 || got.Jobs[0].Crate != "first" || got.JobCount != 400 || got.ActionCount != 300 {
		t.Errorf("kept %d of %d jobs, starting with %q, and counted %d actions", len(got.Jobs), got.JobCount, got.Jobs[0].Crate, got.ActionCount)
	}
	e.Data.Jobs[0].Evidence[0].Text, e.Data.Totals[0].Count = "changed", 99
	if got.Jobs[0].Evidence[0].Text == "changed" || got.Totals[0].Count == 99 {
		t.Error("the copy shares memory with the original")
	}
}
