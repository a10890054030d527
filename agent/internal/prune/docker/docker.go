// Package docker frees the disks of Docker and containerd.
package docker

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

// Pruner prunes one engine.
type Pruner struct{}

func New(host string, opts Options, remembered []byte) (*Pruner, error)     { return &Pruner{}, nil }
func (p *Pruner) Close() error                                              { return nil }
func (p *Pruner) SetOptions(opts Options)                                   {}
func (p *Pruner) Watch(ctx context.Context)                                 { <-ctx.Done() }
func (p *Pruner) SawInLog(image string)                                     {}
func (p *Pruner) Remembered() []byte                                        { return nil }
func (p *Pruner) Prune(ctx context.Context, pass *prune.Pass) error         { return nil }
func (p *Pruner) Explain(ctx context.Context, path string) []incident.Usage { return nil }
