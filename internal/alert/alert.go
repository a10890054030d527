// Package alert delivers news of incidents to webhooks, chats and Alertmanager.
//
// Delivery is at least once and in order for each receiver. No error, log line
// or Message holds a receiver's URL or secret. docs/alerts.md has the formats.
package alert

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// Format is the protocol that a receiver speaks.
type Format string

// The formats.
const (
	JSON         Format = "json"
	Slack        Format = "slack"
	Discord      Format = "discord"
	Zulip        Format = "zulip"
	Alertmanager Format = "alertmanager"
)

type protocol struct {
	render func(r Receiver, m Message, now time.Time) (request, error)
	// gap is the least time between two requests that the service allows.
	gap time.Duration
	// chat is set for one that people read.
	chat bool
	// gone is the status after which its URL must never be called again.
	gone int
	// webhook matches a URL that takes no other format.
	webhook *regexp.Regexp
}

var (
	// Slack's workflows have other paths, and take any JSON. Zulip has one path for Slack's format.
	slackWebhook   = regexp.MustCompile(`(?i)^https?://(?:hooks\.slack(?:-gov)?\.com/services/|[^/]+/api/v1/external/slack_incoming)`)
	zulipWebhook   = regexp.MustCompile(`(?i)^https?://(?:[^/]+\.zulipchat\.com(?:[:/?]|$)|[^/]+/api/v1/external/)`)
	discordWebhook = regexp.MustCompile(`(?i)^https?://(?:\w+\.)?discord(?:app)?\.com/api/(?:v\d+/)?webhooks/`)
)

var protocols = map[Format]protocol{
	JSON:         {render: renderJSON, gone: http.StatusGone},
	Slack:        {render: renderSlack, gap: time.Second, chat: true, webhook: slackWebhook},
	Discord:      {render: renderDiscord, gap: 2 * time.Second, chat: true, gone: http.StatusNotFound, webhook: discordWebhook},
	Zulip:        {render: renderZulip, gap: 500 * time.Millisecond, chat: true, webhook: zulipWebhook},
	Alertmanager: {render: renderAlertmanager},
}

// Validate says how to fix a name that is not a format.
func (f Format) Validate() error {
	if _, ok := protocols[f]; !ok {
		return fmt.Errorf("%q is not a format: write one of %q", string(f), slices.Sorted(maps.Keys(protocols)))
	}
	return nil
}

// FormatOf returns the format of a chat's webhook, and nothing for any other URL.
func FormatOf(url string) Format {
	for _, format := range slices.Sorted(maps.Keys(protocols)) { // Slack before Zulip
		if p := protocols[format]; p.webhook != nil && p.webhook.MatchString(url) {
			return format
		}
	}
	return ""
}

// Receiver is one place that alerts go to. Printing one shows only its name.
type Receiver struct {
	Name        string
	Format      Format
	MinSeverity incident.Severity
	URL         string
	// Secret is json's signing key, Zulip's API key, or Alertmanager's bearer
	// token (its password, when User is set).
	Secret string
	// User is the name for basic authentication: for Zulip, the bot's email.
	User string
	// Channel and Topic are Zulip's. Topic defaults to the incident's host.
	Channel, Topic string
	// Problem says why it cannot be used. Its messages wait until that is mended.
	Problem string
}

func (r Receiver) String() string { return r.Name }

// LogValue keeps the URL and the secret out of structured logs.
func (r Receiver) LogValue() slog.Value { return slog.StringValue(r.Name) }

// Validate reports a format, URL or signing key that no retry could mend.
func (r Receiver) Validate() error {
	req, err := r.render(Message{}, time.Time{})
	if err != nil {
		return err
	}
	_, err = parseURL(req.url)
	return err
}

func (r Receiver) render(m Message, now time.Time) (request, error) {
	if err := r.Format.Validate(); err != nil {
		return request{}, err
	}
	m.Event = cut(m.Event)
	return protocols[r.Format].render(r, m, now)
}

// heard reports whether r was told of an incident that had this severity.
func (r Receiver) heard(before incident.Severity) bool {
	return before != "" && before.AtLeast(r.MinSeverity)
}

// isAudienceOf reports whether e is meant for r's kind of receiver: a chat, or a program.
func (r Receiver) isAudienceOf(e incident.Event) bool {
	chat := protocols[r.Format].chat
	switch e.For {
	case incident.People:
		return chat
	case incident.ProgramsOnly:
		return !chat
	case incident.Programs: // a chat gets it only as its first news of the incident
		return !chat || !r.heard(e.Before)
	default:
		return true
	}
}

// address returns what r should be told of e, which is already cut to size.
func (r Receiver) address(e incident.Event) []Message {
	if !e.Data.Severity.AtLeast(r.MinSeverity) || !r.isAudienceOf(e) {
		return nil
	}
	if e.Type == incident.EventOpened || r.heard(e.Before) {
		return []Message{newMessage(r, e)}
	}
	opened := e
	opened.Type = incident.EventOpened
	if e.Type != incident.EventResolved {
		return []Message{newMessage(r, opened)}
	}
	opened.Data.State, opened.Data.ResolvedAt = incident.Open, time.Time{}
	return []Message{newMessage(r, opened), newMessage(r, e)}
}

// Message is one event on its way to one receiver.
type Message struct {
	// ID is unique, and the same on every try and after a restart.
	ID string
	// Receiver is the receiver's name.
	Receiver string
	// Event shares no memory with the caller's, and must not be changed.
	Event incident.Event
}

func newMessage(r Receiver, e incident.Event) Message {
	// An event that cannot be encoded fails, and is reported, when it is sent.
	body, _ := encode(e)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %d %s", r.Name, e.Data.ID, e.Type, e.Timestamp.UnixNano(), body))
	return Message{ID: fmt.Sprintf("msg_%x", sum[:16]), Receiver: r.Name, Event: e}
}

// Send makes one try to deliver e, whatever r's least severity.
func Send(ctx context.Context, r Receiver, e incident.Event) error {
	if r.Problem != "" {
		return errors.New(r.Problem)
	}
	req, err := r.render(newMessage(r, cut(e)), time.Now())
	if err != nil {
		return err
	}
	return post(ctx, newClient(), req)
}
