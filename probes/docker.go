package probes

import (
	"context"
	"errors"
	"time"
)

// Engine says what Docker or containerd is and where it keeps its data.
type Engine struct {
	Version         string `json:"version"`
	Root            string `json:"root"`
	Driver          string `json:"driver,omitempty"`
	ContainerdStore bool   `json:"containerd_store,omitempty"`
}

// Service holds the probes of Docker or of containerd.
type Service struct {
	Answer *Probe[Engine]
	Write  *Probe[struct{}]
}

// Close drops the connection.
func (s *Service) Close() error { return nil }

// NewDocker returns the probes of the engine at host.
func NewDocker(host string) (*Service, error) { return nil, errors.ErrUnsupported }

// NewContainerd returns the probes of the containerd at socket.
func NewContainerd(socket string) (*Service, error) { return nil, errors.ErrUnsupported }

// Kill is one kill for memory.
type Kill struct{}

// Kills collects kills for memory.
type Kills struct{}

// NewKills returns a collector.
func NewKills(dockerHost, workspace string) (*Kills, error) { return &Kills{}, nil }

// Run collects until ctx ends.
func (k *Kills) Run(ctx context.Context) { <-ctx.Done() }

// Since returns the kills from t on.
func (k *Kills) Since(t time.Time) []Kill { return nil }
