// Package engine is the only door to Docker's API. It copies out fields picked
// by name: the agent's token is in its container's arguments, so no reply of
// the engine leaves this package whole.
package engine

import (
	"context"
	"fmt"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/client"
)

// Client talks to one engine. It is safe for concurrent use, connects on
// demand, and so outlives the engine's restarts.
type Client struct {
	api *client.Client
}

// New returns a client for host, such as "unix:///var/run/docker.sock". It
// makes no connection yet and ignores DOCKER_HOST.
func New(host string) (*Client, error) {
	api, err := client.NewClientWithOpts(client.WithHost(host), client.WithAPIVersionNegotiation())
	if err != nil {
		return nil, fmt.Errorf("docker host: %w", err)
	}
	return &Client{api: api}, nil
}

// Close drops idle connections.
func (c *Client) Close() error { return c.api.Close() }

// Info says what the engine is and where it keeps its data.
type Info struct {
	Version string
	Root    string
	Driver  string
	// ContainerdStore reports that images and writable layers live under
	// containerd's root, not under Root.
	ContainerdStore bool
}

// Info asks the engine about itself.
func (c *Client) Info(ctx context.Context) (Info, error) {
	reply, err := c.api.Info(ctx)
	if err != nil {
		return Info{}, err
	}
	info := Info{Version: reply.ServerVersion, Root: reply.DockerRootDir, Driver: reply.Driver}
	for _, pair := range reply.DriverStatus {
		if pair[0] == "driver-type" && strings.HasPrefix(pair[1], "io.containerd.snapshotter") {
			info.ContainerdStore = true
		}
	}
	return info, nil
}

// IsNotFound reports whether err says that a container or image does not exist.
func IsNotFound(err error) bool { return cerrdefs.IsNotFound(err) }
