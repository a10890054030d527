package docker

import (
	"context"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Listen is an engine.Listener. It learns what a later look cannot: the pin while no sandbox
// exists, when an image was last used, and whose an image was before it lost its names.
// It ignores failures: what it misses, a pass treats as unknown.
func (p *Pruner) Listen(ctx context.Context, e engine.Event, c engine.Details) {
	ctx = engine.Patient(ctx)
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
		if c.Inspected && !c.IsOwn() {
			p.noteContainer(c, opts, engine.WorkspaceAt(opts.Workspace))
		}
	case engine.ImagePulled, engine.ImageTagged, engine.ImageLoaded, engine.ImageImported:
		if img, err := p.client.InspectImage(ctx, e.ID); err == nil {
			p.memo.note(img.ID, imageFacts{Arrived: e.At}, p.now())
		}
		_, _ = p.surveyImages(ctx, opts)
	}
}
