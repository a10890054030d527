package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Mount is a folder of the host inside a container. Its JSON is a stored format.
type Mount struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Writable    bool   `json:"writable,omitempty"`
}

// Limits are those that rustwide can set on a sandbox. Zero is no limit. Its JSON is a stored format.
type Limits struct {
	MemoryLimit uint64 `json:"memory_bytes,omitempty"`
	NanoCPUs    int64  `json:"nano_cpus,omitempty"`
	CPUSet      string `json:"cpuset,omitempty"`
}

// Listed is what the engine says of a container without locking it.
type Listed struct {
	ID, Name, ImageID string
	// Running is also true of a paused or restarting container.
	Running, Paused bool
	// Created is in whole seconds, unless it comes from an inspection.
	Created time.Time
	Mounts  []Mount
}

// Details is what only an inspection shows.
type Details struct {
	Listed
	// Inspected is false where only Listed is known.
	Inspected bool
	// ImageName is the image as it was asked for.
	ImageName string
	// Started and Finished are zero until the first start and stop.
	Started, Finished time.Time
	PID               int
	// Interactive reports a terminal or an open stdin, and AutoRemove --rm.
	Interactive, AutoRemove bool
	// RustwideCommand reports a command that rustwide makes sandboxes with.
	RustwideCommand bool
	// Command is what it runs when it is started.
	Command rustwide.Command
	Limits
	// LogPath is empty unless the log is a json-file.
	LogPath string
	// LogRotates reports a json-file log with a size limit.
	LogRotates bool
	// LayerDir is the writable layer. The containerd store does not tell it, so there only
	// an Inventory that has seen the container run knows it.
	LayerDir string
}

// listContainers returns all containers, running or not.
func (c *Client) listContainers(ctx context.Context) ([]Listed, error) {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	reply, err := c.api.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	all := make([]Listed, len(reply))
	for i, r := range reply {
		all[i] = Listed{ID: r.ID, ImageID: r.ImageID, Paused: r.State == container.StatePaused, Created: time.Unix(r.Created, 0), Mounts: bindMounts(r.Mounts)}
		all[i].Running = r.State == container.StateRunning || r.State == container.StatePaused || r.State == container.StateRestarting
		for _, name := range r.Names {
			// Names with a second slash are the aliases of legacy links.
			if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
				all[i].Name = name
			}
		}
	}
	return all, nil
}

// InspectContainer describes the container with the given ID or name.
func (c *Client) InspectContainer(ctx context.Context, id string) (Details, error) {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	r, err := c.api.ContainerInspect(ctx, id)
	if err == nil && (r.ContainerJSONBase == nil || r.State == nil || r.Config == nil || r.HostConfig == nil) {
		err = errors.New("the reply is incomplete")
	}
	if err != nil {
		return Details{}, fmt.Errorf("inspect container %s: %w", ShortID(id), err)
	}
	d := Details{
		Listed: Listed{
			ID: r.ID, Name: strings.TrimPrefix(r.Name, "/"), ImageID: r.Image,
			Running: r.State.Running, Paused: r.State.Paused, Created: replyTime(r.Created), Mounts: bindMounts(r.Mounts),
		},
		Inspected: true, ImageName: r.Config.Image,
		Started: replyTime(r.State.StartedAt), Finished: replyTime(r.State.FinishedAt),
		PID:         r.State.Pid,
		Interactive: r.Config.Tty || r.Config.OpenStdin, AutoRemove: r.HostConfig.AutoRemove,
		RustwideCommand: rustwide.StartsSandbox(r.Config.Cmd),
		Command:         rustwide.CommandOf(r.Config.Cmd),
		Limits:          Limits{MemoryLimit: uint64(max(r.HostConfig.Memory, 0)), NanoCPUs: r.HostConfig.NanoCPUs, CPUSet: r.HostConfig.CpusetCpus},
		LayerDir:        r.GraphDriver.Data["UpperDir"],
	}
	d.LogPath, d.LogRotates = jsonFile(r)
	return d, nil
}

// jsonFile returns the path of a container's json-file log, if it has one.
func jsonFile(r container.InspectResponse) (path string, rotates bool) {
	if r.HostConfig == nil || r.HostConfig.LogConfig.Type != "json-file" {
		return "", false
	}
	limit := r.HostConfig.LogConfig.Config["max-size"]
	return r.LogPath, limit != "" && limit != "-1"
}

// LayerSize has the engine measure a container's writable layer. That can
// delay the container's removal, so prefer walking the layer's folder.
func (c *Client) LayerSize(ctx context.Context, id string) (uint64, error) {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	r, _, err := c.api.ContainerInspectWithRaw(ctx, id, true)
	if err != nil || r.ContainerJSONBase == nil || r.SizeRw == nil {
		return 0, err
	}
	return uint64(max(*r.SizeRw, 0)), nil
}

// RemoveContainer removes a container and never its volumes. Unless kill is
// set, the engine refuses one that runs.
func (c *Client) RemoveContainer(ctx context.Context, id string, kill bool) error {
	ctx, cancel := context.WithTimeout(ctx, LongLimit)
	defer cancel()
	return c.api.ContainerRemove(ctx, id, container.RemoveOptions{Force: kill})
}

// ShortID abbreviates an ID as the docker client does, and leaves a name alone.
func ShortID(id string) string {
	if hex := strings.TrimPrefix(id, "sha256:"); len(hex) == 64 {
		return hex[:12]
	}
	return id
}

func bindMounts(points []container.MountPoint) []Mount {
	var mounts []Mount
	for _, p := range points {
		if p.Type == mount.TypeBind {
			mounts = append(mounts, Mount{Source: p.Source, Destination: p.Destination, Writable: p.RW})
		}
	}
	return mounts
}

func replyTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, text) // zero, like the engine's own "never"
	return t
}
