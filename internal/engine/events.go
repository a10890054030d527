package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// EventKind is a thing that happens to a container or an image.
type EventKind string

// The kinds of event that are followed.
const (
	ContainerCreated  EventKind = "container create"
	ContainerStarted  EventKind = "container start"
	ContainerPaused   EventKind = "container pause"
	ContainerUnpaused EventKind = "container unpause"
	ContainerOOM      EventKind = "container oom"
	ContainerDied     EventKind = "container die"
	ExecStarted       EventKind = "container exec_start"
	ExecDied          EventKind = "container exec_die"
	ContainerRemoved  EventKind = "container destroy"
	ImagePulled       EventKind = "image pull"
	ImageTagged       EventKind = "image tag"
	ImageLoaded       EventKind = "image load"
	ImageImported     EventKind = "image import"
	// Connected is not the engine's: it opens each connection. Events may have
	// been lost before it.
	Connected EventKind = "connected"
)

var followed = []EventKind{
	ContainerCreated, ContainerStarted, ContainerPaused, ContainerUnpaused, ContainerOOM, ContainerDied, ExecStarted, ExecDied, ContainerRemoved,
	ImagePulled, ImageTagged, ImageLoaded, ImageImported,
}

// Event is one event of the engine.
type Event struct {
	Kind EventKind
	At   time.Time
	// ID is a container's ID, or an image's ID or name.
	ID string
	// ExitCode is set for ContainerDied and ExecDied.
	ExitCode int
	// Exec names the command of an ExecStarted or an ExecDied, and Command is what the first runs.
	Exec    string
	Command rustwide.Command
}

const reconnectPause = 500 * time.Millisecond

// followEvents calls handle, in order, for Connected and for each event,
// until ctx ends. It outlives the engine's restarts.
func (c *Client) followEvents(ctx context.Context, handle func(Event)) {
	for {
		_ = c.streamEvents(ctx, handle) // an outage is for the probes to report
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectPause):
		}
	}
}

// streamEvents returns why the connection ended.
func (c *Client) streamEvents(ctx context.Context, handle func(Event)) error {
	// A stream has no time limit, and so must not be the call that settles the API version.
	limited, cancel := c.limitRead(ctx, readLimit)
	err := c.api.NewVersionError(limited, "1.24", "events")
	cancel()
	if err != nil {
		return err
	}
	wanted := filters.NewArgs()
	for _, kind := range followed {
		object, action, _ := strings.Cut(string(kind), " ")
		wanted.Add("type", object)
		wanted.Add("event", action)
	}
	ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	// The engine answers before it subscribes; asking from now closes that gap.
	now := time.Now()
	messages, failed := c.api.Events(ctx, events.ListOptions{
		Since: fmt.Sprintf("%d.%09d", now.Unix(), now.Nanosecond()), Filters: wanted,
	})
	select {
	case err := <-failed:
		return err
	default:
		handle(Event{Kind: Connected, At: now})
	}
	for {
		select {
		case err := <-failed:
			return err
		case m := <-messages:
			action, commandLine, _ := strings.Cut(string(m.Action), ": ")
			if kind := EventKind(string(m.Type) + " " + action); slices.Contains(followed, kind) {
				code, _ := strconv.Atoi(m.Actor.Attributes["exitCode"]) // other events have none
				handle(Event{
					Kind: kind, At: time.Unix(0, m.TimeNano), ID: m.Actor.ID, ExitCode: code,
					Exec: m.Actor.Attributes["execID"], Command: rustwide.CommandOf(strings.Fields(commandLine)),
				})
			}
		}
	}
}
