package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// layout says which of the engine's data lies on one filesystem.
type layout struct {
	engine.Info
	// layers is the folder of images, writable layers and the build cache.
	layers string
	device uint64
	// Logs and volumes are under Root.
	rootHere, layersHere bool
	// unknown says why layers could not be found.
	unknown error
}

// locate waits up to wait for a containerd that has never told its root.
func (p *Pruner) locate(ctx context.Context, path string, wait time.Duration) (layout, error) {
	device, err := deviceOf(path)
	if err != nil {
		return layout{}, err
	}
	info, err := p.client.Info(ctx)
	if err != nil {
		return layout{}, fmt.Errorf("ask docker: %w", err)
	}
	rootDevice, err := deviceOf(info.Root)
	if err != nil {
		return layout{}, fmt.Errorf("find docker's data: %w", err)
	}
	l := layout{Info: info, device: device, rootHere: rootDevice == device, layers: filepath.Join(info.Root, info.Driver)}
	if info.ContainerdStore {
		l.layers, l.unknown = p.findContainerd(ctx, info.Containerd, wait)
	} else if _, err := deviceOf(l.layers); err != nil {
		l.layers = info.Root
	}
	l.layersHere = l.holds(l.layers)
	return l, nil
}

func (l layout) holds(path string) bool {
	device, err := deviceOf(path)
	return err == nil && device == l.device
}

// findContainerd returns the root of the containerd behind the engine.
func (p *Pruner) findContainerd(ctx context.Context, socket string, wait time.Duration) (string, error) {
	if socket == "" {
		socket = p.options().Containerd
	}
	var reading probes.Reading[probes.Engine]
	service, err := probes.NewContainerd(socket)
	if err == nil {
		defer service.Close()
		p.mu.Lock()
		known := p.containerdRoot != ""
		p.mu.Unlock()
		reading = service.Answer.Sample(ctx)
		for end := time.Now().Add(wait); !known && reading.State == probes.StateHung && time.Now().Before(end) && pause.For(ctx, time.Second); {
			reading = service.Answer.Sample(ctx)
		}
		err = errors.New(reading.Error)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if reading.OK() {
		p.containerdRoot = reading.Value.Root
	}
	if p.containerdRoot == "" {
		return "", fmt.Errorf("images stay, since the disk that containerd keeps them on is unknown: %w", err)
	}
	return p.containerdRoot, nil
}

func deviceOf(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat.Dev, nil
}
