package docker

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Watch follows the engine's events until ctx ends, across its restarts. It
// learns what a later look cannot: the pin while no sandbox exists, when an
// image was last used, and whose an image was before it lost its names.
func (p *Pruner) Watch(ctx context.Context) {
	p.client.FollowEvents(ctx, func(e engine.Event) { p.noteEvent(ctx, e) },
		engine.ContainerCreated, engine.ContainerStarted, engine.ContainerDied,
		engine.ImagePulled, engine.ImageTagged, engine.ImageLoaded, engine.ImageImported)
}

// noteEvent ignores failures: what it misses, a pass treats as unknown.
func (p *Pruner) noteEvent(ctx context.Context, e engine.Event) {
	opts := p.options()
	p.clock.stepped(0) // so that a step is seen long before a pass needs to know
	switch e.Kind {
	case engine.Connected:
		if info, err := p.client.Info(ctx); err == nil {
			p.memo.noteEngine(info.Version)
		}
		_, _ = p.surveyContainers(ctx, opts)
		_, _ = p.surveyImages(ctx, opts)
	case engine.ContainerCreated, engine.ContainerStarted, engine.ContainerDied:
		if c, err := p.client.InspectContainer(ctx, e.ID); err == nil {
			p.noteContainer(c, opts, engine.WorkspaceAt(opts.Workspace))
		}
	default:
		if img, err := p.client.InspectImage(ctx, e.ID); err == nil {
			p.memo.note(img.ID, imageFacts{Arrived: e.At}, p.now())
		}
		_, _ = p.surveyImages(ctx, opts)
	}
}
