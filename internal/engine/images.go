package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// Image is one image of the engine.
type Image struct {
	ID, Parent string
	// Names holds its tags, then its digest names, as the docker client writes
	// them. A dangling image has none.
	Names []string
	// Size counts layers that other images use too. Shared is their part of it,
	// and 0 where the engine does not tell.
	Size, Shared uint64
	// Tagged is when it last got a name. Only InspectImage sets it, and overlay2
	// engines do not count a pull.
	Tagged time.Time
}

// ListImages returns all images, with those that others are built on.
func (c *Client) ListImages(ctx context.Context) ([]Image, error) {
	// The containerd store measures every snapshot to answer.
	ctx, cancel := c.limitRead(ctx, 4*readLimit)
	defer cancel()
	reply, err := c.api.ImageList(ctx, image.ListOptions{All: true, SharedSize: true})
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	all := make([]Image, len(reply))
	for i, r := range reply {
		size := max(r.Size, 0)
		all[i] = Image{
			ID: r.ID, Parent: r.ParentID, Names: imageNames(r.RepoTags, r.RepoDigests),
			Size: uint64(size), Shared: uint64(min(max(r.SharedSize, 0), size)),
		}
	}
	return all, nil
}

// InspectImage describes the image with the given ID or name.
func (c *Client) InspectImage(ctx context.Context, ref string) (Image, error) {
	ctx, cancel := c.limitRead(ctx, readLimit)
	defer cancel()
	r, err := c.api.ImageInspect(ctx, ref)
	if err != nil {
		return Image{}, fmt.Errorf("inspect image %s: %w", ShortID(ref), err)
	}
	img := Image{ID: r.ID, Names: imageNames(r.RepoTags, r.RepoDigests), Size: uint64(max(r.Size, 0))}
	if r.Metadata.LastTagTime.Unix() > 0 {
		img.Tagged = r.Metadata.LastTagTime
	}
	return img, nil
}

// imageNames drops what engines list in place of a name: "<none>:<none>", and
// under the containerd store a bare digest or "moby-dangling@…".
func imageNames(tags, digests []string) []string {
	var names []string
	for _, name := range slices.Concat(tags, digests) {
		placeholder := strings.HasPrefix(name, "<none>") || strings.HasPrefix(name, "sha256:") || strings.HasPrefix(name, "moby-dangling@")
		if !placeholder && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// RemoveImage removes an image by ID, or one of its names. It never forces, so
// the engine refuses an image that a container uses, and it leaves the images
// that this one is built on.
func (c *Client) RemoveImage(ctx context.Context, ref string) error {
	ctx, cancel := context.WithTimeout(ctx, LongLimit)
	defer cancel()
	_, err := c.api.ImageRemove(ctx, ref, image.RemoveOptions{})
	return err
}

// HasSeveralNames reports that RemoveImage refused an ID only because the
// image's names must go one by one.
func HasSeveralNames(err error) bool {
	return IsConflict(err) && strings.Contains(err.Error(), "is referenced in")
}

// ImageName is a name taken apart. Tag and Digest may be empty.
type ImageName struct {
	// Repository is as the docker client writes it, and Full has the registry
	// even for Docker Hub.
	Repository, Full string
	Tag, Digest      string
}

// ParseImageName takes a name apart. Text that is not a name is all Repository.
func ParseImageName(text string) ImageName {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return ImageName{Repository: text, Full: text}
	}
	name := ImageName{Repository: reference.FamiliarName(named), Full: named.Name()}
	if tagged, ok := named.(reference.Tagged); ok {
		name.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		name.Digest = digested.Digest().String()
	}
	return name
}

// CacheRecord is one entry of the build cache that no image shares.
type CacheRecord struct {
	Size  uint64
	InUse bool
	Used  time.Time
}

// BuildCache lists the build cache. An engine before version 23 measures every
// container and volume to answer, which can delay their removal: unless slow
// is set, it is not asked and the error is errors.ErrUnsupported.
func (c *Client) BuildCache(ctx context.Context, slow bool) ([]CacheRecord, error) {
	ctx, cancel := c.limitRead(ctx, 4*readLimit)
	defer cancel()
	ping, err := c.api.Ping(ctx)
	if err != nil {
		return nil, err
	}
	if !slow && versions.LessThan(ping.APIVersion, "1.42") {
		return nil, errors.ErrUnsupported
	}
	only := types.DiskUsageOptions{Types: []types.DiskUsageObject{types.BuildCacheObject}}
	reply, err := c.api.DiskUsage(ctx, only)
	// An old engine serves one such call at a time.
	for err != nil && strings.Contains(err.Error(), "already running") && pause.For(ctx, reconnectPause) {
		reply, err = c.api.DiskUsage(ctx, only)
	}
	if err != nil {
		return nil, fmt.Errorf("list the build cache: %w", err)
	}
	var records []CacheRecord
	for _, r := range reply.BuildCache {
		if r == nil || r.Shared {
			continue
		}
		record := CacheRecord{Size: uint64(max(r.Size, 0)), InUse: r.InUse, Used: r.CreatedAt}
		if r.LastUsedAt != nil {
			record.Used = *r.LastUsedAt
		}
		records = append(records, record)
	}
	return records, nil
}

// PruneBuildCache removes the build cache that has been idle for minAge.
func (c *Client) PruneBuildCache(ctx context.Context, minAge time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, LongLimit)
	defer cancel()
	_, err := c.api.BuildCachePrune(ctx, build.CachePruneOptions{
		All: true, Filters: filters.NewArgs(filters.Arg("until", minAge.String())),
	})
	return err
}
