package docker

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// images removes what the policy allows, least recently used first.
func (s *sweep) images(ctx context.Context) error {
	if !s.layout.layersHere {
		return nil
	}
	c, err := s.readCatalog(ctx)
	if err != nil {
		return err
	}
	tried := map[string]bool{}
	for !s.pass.Done() {
		i := slices.IndexFunc(c.images, func(img image) bool {
			if tried[img.ID] {
				return false
			}
			_, removable := c.judge(img)
			return removable
		})
		if i < 0 {
			break
		}
		id := c.images[i].ID
		// The last removal took time, in which the image may have got a name or a
		// container, or the agent may have restarted.
		if c.images[i], err = s.describe(ctx, c.images[i].Image); engine.IsNotFound(err) {
			c.images = slices.Delete(c.images, i, i+1)
			continue
		}
		if err == nil {
			err = s.update(ctx, &c)
		}
		if err != nil {
			return err
		}
		why, removable := c.judge(c.images[i])
		if !removable {
			continue
		}
		img := c.images[i]
		tried[id] = true
		action := incident.Action{Kind: incident.Image, What: img.label(), Why: why, LastUsed: img.lastUse(), Bytes: img.Size - min(img.Shared, img.Size)}
		if err := s.remove(ctx, id, action, func() error { return s.removeImage(ctx, img.Image) }); err != nil {
			return err
		}
		if s.gone[id] {
			c.images = slices.Delete(c.images, i, i+1)
		}
	}
	for _, img := range c.images {
		// A build's nameless steps are part of the image that they led to.
		if why, removable := c.judge(img); !removable && (len(img.Names) > 0 || !c.hasChild(img)) {
			s.pass.Keep(incident.Image, img.label(), why, img.Size)
		}
	}
	return nil
}

// readCatalog returns the images least recently used first.
func (s *sweep) readCatalog(ctx context.Context) (catalog, error) {
	c := catalog{opts: s.opts}
	listed, err := s.surveyImages(ctx, s.opts)
	if err != nil {
		return c, err
	}
	for _, entry := range listed {
		img, err := s.describe(ctx, entry)
		switch {
		case err == nil:
			c.images = append(c.images, img)
		case !engine.IsNotFound(err):
			return c, err
		}
	}
	err = s.update(ctx, &c)
	slices.SortFunc(c.images, func(a, b image) int { return cmp.Or(a.lastUse().Compare(b.lastUse()), cmp.Compare(a.ID, b.ID)) })
	return c, err
}

// describe refreshes an image's names and dates. update adds what is remembered.
func (s *sweep) describe(ctx context.Context, listed engine.Image) (image, error) {
	fresh, err := s.client.InspectImage(ctx, listed.ID)
	img := image{Image: listed}
	img.Names, img.Tagged = fresh.Names, fresh.Tagged
	file := filepath.Join(s.layout.Root, "image", s.layout.Driver, "imagedb/content/sha256", strings.TrimPrefix(listed.ID, "sha256:"))
	if stat, err := os.Stat(file); err == nil {
		img.written = stat.ModTime()
	}
	return img, err
}

// update brings the catalog up to date with the containers and with memory.
func (s *sweep) update(ctx context.Context, c *catalog) error {
	seen, err := s.surveyContainers(ctx, s.opts)
	if err != nil {
		return err
	}
	known := s.memory.snapshot()
	*c = catalog{opts: s.opts, now: s.now(), images: c.images, used: map[string]bool{}, agent: known.Agent, mentions: known.Mentions}
	for _, container := range seen.all {
		if !s.gone[container.ID] {
			c.used[container.ImageID] = true
		}
	}
	if seen.agent != nil && seen.agent.Running {
		c.agentStarted = seen.agent.Started
	}
	for i := range c.images {
		img := &c.images[i]
		img.imageFacts = known.Images[img.ID]
		img.FirstSeen = cmp.Or(img.FirstSeen, c.now)
	}
	return nil
}

// removeImage goes by ID where it can: the engine then checks for containers
// before it drops a name, and a tag that has moved cannot lead it astray.
func (s *sweep) removeImage(ctx context.Context, img engine.Image) error {
	err := s.client.RemoveImage(ctx, img.ID)
	for _, name := range img.Names {
		switch {
		case engine.HasSeveralNames(err):
			if now, err := s.client.InspectImage(ctx, name); err != nil || now.ID != img.ID {
				continue
			}
			if err = s.client.RemoveImage(ctx, name); err != nil && !engine.IsFull(err) {
				return err
			}
		case engine.IsFull(err):
			// Unable to save its list of names, the engine has still dropped one. An
			// image with none left goes without a write.
		default:
			return err
		}
		if err = s.client.RemoveImage(ctx, img.ID); engine.IsNotFound(err) {
			return nil // it went with its last name
		}
	}
	return err
}
