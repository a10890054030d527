package probes

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Engine says what Docker or containerd is and where it keeps its data.
type Engine struct {
	Version string `json:"version"`
	// Root is a path on the host, with links resolved.
	Root   string `json:"root"`
	Driver string `json:"driver,omitempty"`
	// ContainerdStore reports that Docker keeps images and writable layers under
	// containerd's root, not its own.
	ContainerdStore bool `json:"containerd_store,omitempty"`
}

// Service holds the probes of Docker or of containerd. They connect on demand,
// so the first sample after a restart succeeds.
type Service struct {
	// Answer is cheap, and succeeds on a full disk too.
	Answer *Probe[Engine]
	// Write makes something and removes it, so sample it only on suspicion. A
	// failure proves a fault. A success does not prove that there is room: a
	// database reuses its free pages.
	Write *Probe[struct{}]

	client *engine.Client // nil for containerd
}

// Close drops idle connections.
func (s *Service) Close() error {
	if s.client == nil {
		return nil
	}
	return s.client.Close()
}

const (
	answerLimit = 3 * time.Second
	writeLimit  = 8 * time.Second
	// infoLife is how long a description is trusted while pings succeed. To give
	// one, the engine runs several programs.
	infoLife = 5 * time.Minute
	// sweeps is how many answers after a failed write look for what it left. An
	// engine that hung still carries out the request when it wakes.
	sweeps = 3
)

// NewDocker returns the probes of the engine at host, such as
// "unix:///var/run/docker.sock". It makes no connection yet.
func NewDocker(host string) (*Service, error) {
	client, err := engine.New(host)
	if err != nil {
		return nil, err
	}
	d := &dockerProbe{client: client}
	return &Service{Answer: newProbe(answerLimit, d.answer), Write: newProbe(writeLimit, d.write), client: client}, nil
}

type dockerProbe struct {
	client     *engine.Client
	sweepsLeft atomic.Int32

	// Only answer uses these, and a Probe runs one read at a time.
	known   Engine
	knownAt time.Time
}

func (d *dockerProbe) answer(ctx context.Context) (Engine, error) {
	if err := d.client.Ping(ctx); err != nil {
		d.known = Engine{}
		return Engine{}, err
	}
	if d.known == (Engine{}) || time.Since(d.knownAt) > infoLife {
		info, err := d.client.Info(ctx)
		if err != nil {
			return Engine{}, err
		}
		d.known = Engine{Version: info.Version, Root: info.Root, Driver: info.Driver, ContainerdStore: info.ContainerdStore}
		d.knownAt = time.Now()
	}
	if d.sweepsLeft.Load() > 0 {
		ctx, cancel := context.WithTimeout(ctx, answerLimit/3)
		defer cancel()
		if d.client.SweepWrite(ctx) == nil {
			d.sweepsLeft.Add(-1)
		}
	}
	return d.known, nil
}

func (d *dockerProbe) write(ctx context.Context) (struct{}, error) {
	if err := d.client.Ping(ctx); err != nil {
		return struct{}{}, err
	}
	err := d.client.TryWrite(ctx)
	if err != nil {
		d.sweepsLeft.Store(sweeps)
	}
	if engine.IsFull(err) {
		err = stateError{StateFull, err}
	} else if _, failed := errors.AsType[engine.CreateError](err); failed {
		err = stateError{StateBroken, err}
	}
	return struct{}{}, err
}
