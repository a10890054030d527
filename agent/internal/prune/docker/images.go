package docker

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// images removes what the policy allows, least recently used first.
func (r *run) images(ctx context.Context) error {
	if !r.layout.layersHere {
		return nil
	}
	c, err := r.readCatalog(ctx)
	if err != nil {
		return err
	}
	tried := map[string]bool{}
	for !r.pass.Done() {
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
		if c.images[i], err = r.describe(ctx, c.images[i].Image); engine.IsNotFound(err) {
			c.images = slices.Delete(c.images, i, i+1)
			continue
		}
		if err == nil {
			err = r.update(ctx, &c)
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
		if err := r.remove(ctx, id, action, func() error { return r.removeImage(ctx, img.Image) }); err != nil {
			return err
		}
		if r.gone[id] {
			c.images = slices.Delete(c.images, i, i+1)
		}
	}
	for _, img := range c.images {
		// A build's nameless steps are part of the image that they led to.
		if why, removable := c.judge(img); !removable && (len(img.Names) > 0 || !c.hasChild(img)) {
			r.pass.Keep(incident.Image, img.label(), why, img.Size)
		}
	}
	return nil
}

// readCatalog returns the images least recently used first.
func (r *run) readCatalog(ctx context.Context) (catalog, error) {
	c := catalog{opts: r.opts}
	listed, err := ask(ctx, r, func(ctx context.Context) ([]engine.Image, error) { return r.observeImages(ctx, r.opts) })
	if err != nil {
		return c, err
	}
	for _, entry := range listed {
		if r.gone[entry.ID] {
			continue
		}
		img, err := r.describe(ctx, entry)
		switch {
		case err == nil:
			c.images = append(c.images, img)
		case !engine.IsNotFound(err):
			return c, err
		}
	}
	err = r.update(ctx, &c)
	slices.SortFunc(c.images, func(a, b image) int { return cmp.Or(a.lastUse().Compare(b.lastUse()), cmp.Compare(a.ID, b.ID)) })
	return c, err
}

// describe refreshes an image's names and dates. update adds what is remembered.
func (r *run) describe(ctx context.Context, listed engine.Image) (image, error) {
	fresh, err := ask(ctx, r, func(ctx context.Context) (engine.Image, error) { return r.client.InspectImage(ctx, listed.ID) })
	img := image{Image: listed}
	img.Names, img.Tagged = fresh.Names, fresh.Tagged
	file := filepath.Join(r.layout.Root, "image", r.layout.Driver, "imagedb/content/sha256", strings.TrimPrefix(listed.ID, "sha256:"))
	if stat, err := os.Stat(file); err == nil {
		img.written = stat.ModTime()
	}
	return img, err
}

// update brings the catalog up to date with the containers and the memo.
func (r *run) update(ctx context.Context, c *catalog) error {
	seen, err := r.containers(ctx)
	if err != nil {
		return err
	}
	known := r.memo.snapshot()
	*c = catalog{opts: r.opts, now: r.now(), images: c.images, used: map[string]bool{}, agent: known.Agent, mentions: known.Mentions}
	for _, container := range seen.all {
		if !r.gone[container.ID] {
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
func (r *run) removeImage(ctx context.Context, img engine.Image) error {
	err := r.client.RemoveImage(ctx, img.ID)
	for _, name := range img.Names {
		switch {
		case engine.HasSeveralNames(err):
			if now, err := r.client.InspectImage(engine.Patient(ctx), name); err != nil && !engine.IsNotFound(err) {
				return err
			} else if now.ID != img.ID {
				continue
			}
			if err = r.client.RemoveImage(ctx, name); err != nil && !engine.IsFull(err) {
				return err
			}
		case engine.IsFull(err):
			// Unable to save its list of names, the engine has still dropped one. An
			// image with none left goes without a write.
		default:
			return err
		}
		if err = r.client.RemoveImage(ctx, img.ID); engine.IsNotFound(err) {
			return nil // it went with its last name
		}
	}
	return err
}
