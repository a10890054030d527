package trial

// This file says what the trial's sandbox is like.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// cratersMemoryLimit stands until a job's sandbox has been seen.
const cratersMemoryLimit = 1536 << 20

// template is what the latest job's sandbox was like. Its JSON is a stored format.
type template struct {
	// Image is as the agent asks for it.
	Image string `json:"image"`
	engine.Limits
	// Mounts are the read-only ones beside rustwide's own.
	Mounts []engine.Mount `json:"mounts,omitempty"`
	// created is that sandbox's time, and seenAt when the agent last showed that Image is the one that it uses.
	created, seenAt time.Time
}

// Listen is an engine.Listener. It learns what a job's sandbox is like, and removes what a crash has left.
func (t *Trials) Listen(ctx context.Context, e engine.Event, c engine.Details) {
	switch e.Kind {
	case engine.ContainerCreated:
		t.Saw(c)
	case engine.Connected:
		_ = t.Sweep(ctx) // the next trial tries again, and reports a failure
	default:
	}
}

// Saw learns from a container, if it is the newest sandbox so far.
func (t *Trials) Saw(c engine.Details) {
	if _, ok := engine.WorkspaceAt(t.workspace).Sandbox(c); !ok || !c.RustwideCommand {
		return
	}
	like := template{Image: c.ImageName, Limits: c.Limits, created: c.Created, seenAt: c.Created}
	for _, m := range c.Mounts {
		if !m.Writable && !rustwide.InSandbox(m.Destination) {
			like.Mounts = append(like.Mounts, m)
		}
	}
	slices.SortFunc(like.Mounts, func(a, b engine.Mount) int { return strings.Compare(a.Destination, b.Destination) })
	t.memo.update(func(f *facts) {
		if like.seenAt.Before(f.Sandbox.seenAt) { // a log that lags says nothing of mounts and limits
			like.Image, like.seenAt = f.Sandbox.Image, f.Sandbox.seenAt
		}
		if !like.created.Before(f.Sandbox.created) {
			f.Sandbox = like
		}
	})
}

// hasSeenSandbox is false while a trial has to guess a job's mounts and limits.
func (t *Trials) hasSeenSandbox() bool { return !t.memo.get().Sandbox.created.IsZero() }

// SawInLog notes that the agent has just pulled an image, or asked for a sandbox of it.
func (t *Trials) SawInLog(image string) {
	t.memo.update(func(f *facts) { f.Sandbox.Image, f.Sandbox.seenAt = image, time.Now() })
}

// chooseSandbox fails for a missing image only once the agent has asked for it again, and nothing
// is pulling it. Docker pulls it for the next job that does. An earlier agent's image may have been pruned.
func (t *Trials) chooseSandbox(ctx context.Context, r Request) (template, *stepError) {
	like := t.memo.get().Sandbox
	if like.Limits == (engine.Limits{}) {
		like.MemoryLimit = cratersMemoryLimit
	}
	if like.Image != "" {
		_, err := t.client.InspectImage(engine.Patient(ctx), like.Image)
		if !engine.IsNotFound(err) {
			t.imageMissedAt.Store(nil)
			return like, failure(incident.StepImage, err)
		}
		t.imageMissedAt.CompareAndSwap(nil, new(time.Now()))
		switch needed, missedAt := r.Agent.ID != "" && like.seenAt.After(r.AgentStarted), t.imageMissedAt.Load(); {
		case process.MayPull(engine.ParseImageName(like.Image).Repository):
			return like, &stepError{incident.StepImage, fmt.Errorf("%s is being pulled", like.Image), true}
		case needed:
			notAskedFor := missedAt == nil || like.seenAt.Before(*missedAt)
			return like, &stepError{incident.StepImage, fmt.Errorf("%s is not on this host, and nothing is pulling it", like.Image), notAskedFor}
		}
	}
	if like.Image = t.newestImage(ctx); like.Image == "" {
		return like, &stepError{incident.StepImage, errors.New("none is on this host, so the agent must pull one"), true}
	}
	return like, nil
}

// mounts leaves out a folder that is missing, as rustwide and Docker would make an empty one.
func (t *Trials) mounts(like template) []engine.Mount {
	all := append([]engine.Mount{
		{Source: t.path(rustwide.Source), Destination: rustwide.SandboxSource},
		{Source: t.path(rustwide.Target), Destination: rustwide.SandboxTarget, Writable: true},
		{Source: filepath.Join(t.workspace, rustwide.CargoHome), Destination: rustwide.SandboxCargoHome},
		{Source: filepath.Join(t.workspace, rustwide.RustupHome), Destination: rustwide.SandboxRustupHome},
	}, like.Mounts...)
	return slices.DeleteFunc(all, func(m engine.Mount) bool {
		_, err := os.Stat(m.Source)
		return os.IsNotExist(err)
	})
}
