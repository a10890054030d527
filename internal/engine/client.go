// Package engine is the only door to Docker's API. It copies out fields picked
// by name: the agent's token is in its container's arguments, so no reply of
// the engine leaves this package whole.
package engine

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/client"
)

// The time limits of one call.
const (
	readLimit = 5 * time.Second
	// LongLimit is for a removal, which deletes gigabytes before it answers, and for a Patient caller.
	LongLimit = 2 * time.Minute
)

type patientKey struct{}

// Patient returns a context under which each read may take LongLimit. It is for work
// that is better done late than not at all.
func Patient(ctx context.Context) context.Context { return context.WithValue(ctx, patientKey{}, true) }

// limitRead gives a read its usual time limit, unless the caller is Patient.
//
// It also settles the API version. The library would do that under a lock that ignores
// contexts, and so have every caller wait as long as the most patient.
func (c *Client) limitRead(ctx context.Context, usual time.Duration) (context.Context, context.CancelFunc) {
	if ctx.Value(patientKey{}) != nil {
		usual = LongLimit
	}
	ctx, cancel := context.WithTimeout(ctx, usual)
	if !c.negotiated.Load() {
		if ping, err := c.api.Ping(ctx); err == nil { // or else the read fails in turn
			c.api.NegotiateAPIVersionPing(ping)
			c.negotiated.Store(true)
		}
	}
	return ctx, cancel
}

// Client talks to one engine. It is safe for concurrent use, connects on
// demand, and so outlives the engine's restarts.
type Client struct {
	api        *client.Client
	negotiated atomic.Bool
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

// Ping is the cheapest call. When no connection can be made, the error is the
// socket's own, so that a missing one can be told from one that refuses.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	_, err := c.api.Ping(ctx)
	if !client.IsErrConnectionFailed(err) {
		return err
	}
	// The library drops the errno.
	conn, dialErr := c.api.Dialer()(ctx)
	if dialErr != nil {
		return dialErr
	}
	conn.Close()
	return err
}

// Info says what the engine is and where it keeps its data.
type Info struct {
	Version string
	Root    string
	Driver  string
	// ContainerdStore reports that images and writable layers live under
	// containerd's root, not under Root.
	ContainerdStore bool
	// Containerd is the socket of the engine's containerd. Engines before
	// version 27 do not tell.
	Containerd string
}

// Info asks the engine about itself.
func (c *Client) Info(ctx context.Context) (Info, error) {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	reply, err := c.api.Info(ctx)
	if err != nil {
		return Info{}, err
	}
	info := Info{Version: reply.ServerVersion, Root: reply.DockerRootDir, Driver: reply.Driver}
	if root, err := filepath.EvalSymlinks(info.Root); err == nil && info.Root != "" {
		info.Root = root
	}
	if reply.Containerd != nil {
		info.Containerd = reply.Containerd.Address
	}
	for _, pair := range reply.DriverStatus {
		if pair[0] == "driver-type" && strings.HasPrefix(pair[1], "io.containerd.snapshotter") {
			info.ContainerdStore = true
		}
	}
	return info, nil
}

// IsNotFound reports whether err says that a container or image does not exist.
func IsNotFound(err error) bool { return cerrdefs.IsNotFound(err) }

// IsConflict reports whether the engine refused because the thing is in use,
// or its name is taken.
func IsConflict(err error) bool { return cerrdefs.IsConflict(err) }

// IsFull reports whether err, from Docker or containerd, tells of a disk with
// no room. Both pass on only the errno's text.
func IsFull(err error) bool {
	if err == nil {
		return false
	}
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "no space left on device") || strings.Contains(text, "disk quota exceeded")
}
