package engine

import (
	"context"
	"time"

	"github.com/docker/docker/api/types/container"
)

// startLimit allows for an engine that must first set up the container's network.
const startLimit = 30 * time.Second

// Pause freezes every process of a container. It waits long, since a pause that is given up on may still take effect.
func (c *Client) Pause(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	return c.api.ContainerPause(ctx, id)
}

// Unpause undoes Pause.
func (c *Client) Unpause(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	return c.api.ContainerUnpause(ctx, id)
}

// Kill sends SIGKILL to a container, and keeps a restart policy from starting it again.
func (c *Client) Kill(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	return c.api.ContainerKill(ctx, id, "KILL")
}

// Start starts a container that has stopped.
func (c *Client) Start(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	return c.api.ContainerStart(ctx, id, container.StartOptions{})
}
