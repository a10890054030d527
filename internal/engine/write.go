package engine

import (
	"context"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
)

const (
	// ownPrefix starts the name of each container that the daemon makes, and probeLabel is on all of them.
	ownPrefix  = "crater-sidecar-"
	probeName  = ownPrefix + "probe"
	probeLabel = "crater-sidecar.probe"
)

// CreateError is the engine's answer that it failed to make a container, as opposed to
// a refusal of the request, or no answer.
type CreateError struct{ error }

// TryWrite creates a container and removes it. The container has no image and
// never starts, yet takes the same writes as a sandbox. One left by an earlier
// try is removed first.
func (c *Client) TryWrite(ctx context.Context) error {
	const tries = 20 // another process may be at the same work
	config := &container.Config{Cmd: []string{"none"}, Labels: map[string]string{probeLabel: ""}}
	for try := 1; ; try++ {
		created, err := c.api.ContainerCreate(ctx, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, probeName)
		if err == nil {
			return c.removeProbe(ctx, created.ID)
		}
		if cerrdefs.IsInternal(err) || cerrdefs.IsUnavailable(err) {
			return CreateError{err}
		}
		if !IsConflict(err) || try == tries {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(try) * 10 * time.Millisecond):
		}
		if err := c.SweepWrite(ctx); err != nil {
			return err
		}
	}
}

// SweepWrite removes the container of a TryWrite that was cut off, if there is
// one. A stranger's container of the same name stays.
func (c *Client) SweepWrite(ctx context.Context) error {
	id, err := c.findOwn(ctx, probeName)
	if id == "" {
		return err
	}
	return c.removeProbe(ctx, id)
}

// findOwn returns the ID of the daemon's own container of that name, if there is one.
func (c *Client) findOwn(ctx context.Context, name string) (id string, err error) {
	r, err := c.api.ContainerInspect(ctx, name)
	if IsNotFound(err) {
		return "", nil
	}
	if err != nil || r.ContainerJSONBase == nil || r.Config == nil {
		return "", err
	}
	if _, ours := r.Config.Labels[probeLabel]; !ours {
		return "", nil
	}
	return r.ID, nil
}

// IsOwn reports a container that the daemon has made.
func (c Listed) IsOwn() bool { return strings.HasPrefix(c.Name, ownPrefix) }

func (c *Client) removeProbe(ctx context.Context, id string) error {
	if err := c.RemoveContainer(ctx, id, false); !IsNotFound(err) && !IsConflict(err) {
		return err
	}
	return nil
}
