package engine

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	pollEvery = 20 * time.Millisecond
	// maxOutput is how much of a command's output is kept.
	maxOutput = 4 << 10
)

// TrialSandbox is the container of a trial job. Only the context limits its calls.
type TrialSandbox struct {
	client *Client
	name   string
}

// TrialSandbox returns the one with the given key, which need not exist.
func (c *Client) TrialSandbox(key string) TrialSandbox {
	return TrialSandbox{c, ownPrefix + "trial-" + key}
}

// Create pulls nothing: a missing image is IsNotFound. Once started, the sandbox ends after
// life, and the engine removes it even if the caller has died.
func (s TrialSandbox) Create(ctx context.Context, image string, mounts []Mount, limits Limits, life time.Duration) error {
	config := &container.Config{Image: image, Cmd: []string{"sleep", strconv.Itoa(int(life.Seconds()))}, Labels: map[string]string{probeLabel: ""}}
	host := &container.HostConfig{
		NetworkMode: "none", AutoRemove: true,
		Resources: container.Resources{Memory: int64(limits.MemoryLimit), NanoCPUs: limits.NanoCPUs, CpusetCpus: limits.CPUSet},
	}
	for _, m := range mounts {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Destination, ReadOnly: !m.Writable})
	}
	_, err := s.client.api.ContainerCreate(ctx, config, host, nil, nil, s.name)
	return err
}

// Start starts it.
func (s TrialSandbox) Start(ctx context.Context) error {
	return s.client.api.ContainerStart(ctx, s.name, container.StartOptions{})
}

// Exec runs a command in the source folder, and returns its exit code and the start of its output.
func (s TrialSandbox) Exec(ctx context.Context, env []string, command ...string) (code int, output string, err error) {
	api := s.client.api
	exec, err := api.ContainerExecCreate(ctx, s.name, container.ExecOptions{
		Cmd: command, Env: env, User: "0:0", WorkingDir: rustwide.SandboxSource, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return 0, "", err
	}
	stream, err := api.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{})
	if err != nil {
		return 0, "", err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	var text bytes.Buffer
	_, _ = stdcopy.StdCopy(&text, &text, io.LimitReader(stream.Reader, maxOutput)) // the exit code says how it went
	_, _ = io.Copy(io.Discard, stream.Reader)
	for {
		state, err := api.ContainerExecInspect(ctx, exec.ID)
		if err != nil || !state.Running {
			return state.ExitCode, text.String(), err
		}
		pause.For(ctx, pollEvery)
	}
}

// Remove returns once there is no such sandbox.
func (s TrialSandbox) Remove(ctx context.Context) error {
	for {
		id, err := s.client.findOwn(ctx, s.name)
		if id == "" {
			return err
		}
		err = s.client.api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
		if IsNotFound(err) {
			return nil
		}
		if !IsConflict(err) { // a conflict is the engine's own removal
			return err
		}
		pause.For(ctx, pollEvery)
	}
}
