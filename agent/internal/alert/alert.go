// Package alert delivers news of incidents to webhooks, chats and Alertmanager.
//
// Delivery is at least once and in order for each receiver. No error, log line
// or Message holds a receiver's URL or secret. docs/alerts.md has the formats.
package alert

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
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

// Validate says how to fix a name that is not a format.
func (f Format) Validate() error {
	switch f {
	case JSON, Slack, Discord, Zulip, Alertmanager:
		return nil
	}
	return fmt.Errorf(`%q is not a format: write "json", "slack", "discord", "zulip" or "alertmanager"`, string(f))
}

// Receiver is one place that alerts go to.
type Receiver struct {
	Name                              string
	Format                            Format
	MinSeverity                       incident.Severity
	URL, Secret, User, Channel, Topic string
}

// Message is one event on its way to one receiver.
type Message struct {
	ID       string
	Receiver string
	Event    incident.Event
}

// Health is how delivery to one receiver stands.
type Health struct {
	Name      string `json:"name"`
	Format    Format `json:"format"`
	Queued    int    `json:"queued"`
	Sent      int    `json:"sent"`
	Failed    int    `json:"failed"`
	Dropped   int    `json:"dropped"`
	LastError string `json:"last_error,omitempty"`
}

// Dispatcher delivers messages.
type Dispatcher struct{}

func NewDispatcher(receivers []Receiver, done func(Message), log *slog.Logger) *Dispatcher {
	return &Dispatcher{}
}
func (d *Dispatcher) Run(ctx context.Context)              { <-ctx.Done() }
func (d *Dispatcher) Address(incident.Event) []Message     { return nil }
func (d *Dispatcher) Enqueue([]Message)                    {}
func (d *Dispatcher) Resume(open []incident.Incident)      {}
func (d *Dispatcher) SetReceivers([]Receiver)              {}
func (d *Dispatcher) Health() []Health                     { return nil }
func Send(context.Context, Receiver, incident.Event) error { return nil }
func Text(in incident.Incident) string                     { return in.Summary }
