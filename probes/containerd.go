package probes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	leases "github.com/containerd/containerd/api/services/leases/v1"
	namespaces "github.com/containerd/containerd/api/services/namespaces/v1"
	version "github.com/containerd/containerd/api/services/version/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

const (
	probeNamespace = "crater-sidecar"
	probeLease     = "probe"
	// probeBuffer holds a probe's messages. With gRPC's default, buffers are most of an idle daemon's garbage.
	probeBuffer = 1 << 10
)

// NewContainerd returns the probes of the containerd that listens on the Unix
// socket at the given path. It makes no connection yet.
func NewContainerd(socket string) (*Service, error) {
	socket = strings.TrimPrefix(socket, "unix://")
	if socket == "" || strings.Contains(socket, "://") {
		return nil, fmt.Errorf(`containerd socket %q is not a path: write one like "/run/containerd/containerd.sock"`, socket)
	}
	c := &containerdProbe{socket: socket}
	return &Service{Answer: newProbe(answerLimit, c.answer), Write: newProbe(writeLimit, c.write)}, nil
}

type containerdProbe struct {
	socket     string
	sweepsLeft atomic.Int32

	// Only answer uses these, and a Probe runs one read at a time.
	root    string
	rootPID int32
}

// connect makes a connection for one sample, and says which process listens. A
// lasting one would hide the socket's errno, and back off after a restart.
func (c *containerdProbe) connect(ctx context.Context) (*grpc.ClientConn, int32, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.socket)
	}
	first, err := dial(ctx, "")
	if err != nil {
		return nil, 0, err
	}
	pid := peerPID(first)
	first.Close()
	conn, err := grpc.NewClient("passthrough:///containerd",
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithReadBufferSize(probeBuffer), grpc.WithWriteBufferSize(probeBuffer))
	return conn, pid, err
}

func (c *containerdProbe) answer(ctx context.Context) (Engine, error) {
	conn, pid, err := c.connect(ctx)
	if err != nil {
		return Engine{}, err
	}
	defer conn.Close()
	reply, err := version.NewVersionClient(conn).Version(ctx, &emptypb.Empty{})
	if err != nil {
		return Engine{}, containerdError(err)
	}
	if c.root == "" || c.rootPID != pid {
		if c.root, err = containerdRoot(ctx, conn, pid); err != nil {
			return Engine{}, err
		}
		c.rootPID = pid
	}
	if c.sweepsLeft.Load() > 0 {
		ctx, cancel := context.WithTimeout(ctx, answerLimit/3)
		defer cancel()
		if dropLease(ctx, conn) == nil {
			c.sweepsLeft.Add(-1)
		}
	}
	return Engine{Version: reply.GetVersion(), Root: c.root}, nil
}

// write creates a lease, which is the first write of a new container under the
// containerd store, and so fails with the same error.
func (c *containerdProbe) write(ctx context.Context) (struct{}, error) {
	conn, _, err := c.connect(ctx)
	if err != nil {
		return struct{}{}, err
	}
	defer conn.Close()
	_, err = leases.NewLeasesClient(conn).Create(inProbeNamespace(ctx), &leases.CreateRequest{
		ID:     probeLease,
		Labels: map[string]string{"containerd.io/gc.expire": time.Now().Add(time.Hour).Format(time.RFC3339)},
	})
	// Removing what a crash left is as much a write as making it.
	if err == nil || status.Code(err) == codes.AlreadyExists {
		err = dropLease(ctx, conn)
	}
	if err != nil {
		c.sweepsLeft.Store(sweeps)
	}
	return struct{}{}, containerdError(err)
}

// dropLease removes the lease, and the namespace that making it implied.
func dropLease(ctx context.Context, conn *grpc.ClientConn) error {
	ctx = inProbeNamespace(ctx)
	_, err := leases.NewLeasesClient(conn).Delete(ctx, &leases.DeleteRequest{ID: probeLease})
	if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	_, err = namespaces.NewNamespacesClient(conn).Delete(ctx, &namespaces.DeleteNamespaceRequest{Name: probeNamespace})
	if code := status.Code(err); code == codes.NotFound || code == codes.FailedPrecondition {
		return nil
	}
	return err
}

func inProbeNamespace(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "containerd-namespace", probeNamespace)
}

// containerdError names the state of a failed call, and drops gRPC's wrapping.
func containerdError(err error) error {
	if err == nil {
		return nil
	}
	reply, state := status.Convert(err), StateDown
	switch code := reply.Code(); {
	case engine.IsFull(err):
		state = StateFull
	case code == codes.PermissionDenied, code == codes.Unauthenticated:
		state = StateDenied
	case code == codes.DeadlineExceeded:
		state = StateHung
	}
	return stateError{state, errors.New(reply.Message())}
}
