package docker

// This file fills the memo, from listings and from events.

import (
	"context"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// containers is one look at the engine's containers.
type containers struct {
	all []engine.Details
	// agent is nil when no container has the agent's name.
	agent *engine.Details
	// sandboxes has those that are not Inspected too.
	sandboxes []engine.Sandbox
}

// observeContainers looks at the containers, and remembers what they tell. The agent is
// inspected afresh: its restart changes what may go, and need not show in a listing.
func (p *Pruner) observeContainers(ctx context.Context, opts Options) (containers, error) {
	all, err := p.inventory.List(ctx)
	if err != nil {
		return containers{}, err
	}
	seen, workspace := containers{all: all}, engine.WorkspaceAt(opts.Workspace)
	for _, c := range all {
		switch box, isSandbox := workspace.Sandbox(c); {
		case opts.isAgent(c.Listed):
			if c, err = p.inventory.Inspect(ctx, c.ID); engine.IsNotFound(err) {
				continue
			} else if err != nil {
				return containers{}, err
			}
			seen.agent = &c
		case c.IsOwn(): // a trial job says nothing of who needs its image
			continue
		case isSandbox:
			seen.sandboxes = append(seen.sandboxes, box)
		default:
			p.memo.note(c.ImageID, imageFacts{Used: p.now(), UsedByOthers: p.now()}, p.now())
		}
		if c.Inspected {
			p.noteContainer(c, opts, workspace)
		}
	}
	return seen, nil
}

func (o Options) isAgent(c engine.Listed) bool { return c.Name == o.Agent }

func (p *Pruner) noteContainer(c engine.Details, opts Options, workspace engine.Workspace) {
	update := imageFacts{Used: latest(c.Created, c.Started, c.Finished)}
	if opts.isAgent(c.Listed) {
		update.Role = agentRole
		if c.Running {
			update.Used = p.now()
		}
		agent := agentFacts{Started: c.Started, LogPath: c.LogPath}
		if !isIDOf(c.ImageName, engine.Image{ID: c.ImageID}) {
			agent.Repository = engine.ParseImageName(c.ImageName).Repository
		}
		p.memo.noteAgent(agent)
	} else if _, ok := workspace.Sandbox(c); ok {
		update.Role, update.Sandboxed = sandboxRole, c.Created
	} else {
		update.UsedByOthers = update.Used
	}
	p.memo.note(c.ImageID, update, p.now())
}

// observeImages lists the images, and remembers whose their names say they are.
func (p *Pruner) observeImages(ctx context.Context, opts Options) ([]engine.Image, error) {
	asked := p.now()
	images, err := p.client.ListImages(ctx)
	if err != nil {
		return nil, err
	}
	agent, exists := p.memo.snapshot().Agent, map[string]bool{}
	for _, img := range images {
		var update imageFacts
		for _, role := range []role{agentRole, sandboxRole} {
			if slices.ContainsFunc(img.Names, func(name string) bool { return roleOf(name, opts, agent) == role }) {
				update.Role = role
			}
		}
		p.memo.note(img.ID, update, p.now())
		exists[img.ID] = true
	}
	p.memo.retain(exists, asked)
	return images, nil
}

// agentImages are the agent's repositories on any host, so that its old images
// are known while no agent exists.
var agentImages = []string{"*/rust-lang/crater"}

// roleOf is empty for a name that is not crater's.
func roleOf(name string, opts Options, agent agentFacts) role {
	switch {
	case matches(opts.SandboxImages, name):
		return sandboxRole
	case matches(agentImages, name), engine.ParseImageName(name).Repository == agent.Repository:
		return agentRole
	}
	return ""
}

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
		_, _ = p.observeContainers(ctx, opts)
		_, _ = p.observeImages(ctx, opts)
	case engine.ContainerCreated, engine.ContainerStarted, engine.ContainerDied:
		if c.Inspected && !c.IsOwn() {
			p.noteContainer(c, opts, engine.WorkspaceAt(opts.Workspace))
		}
	case engine.ImagePulled, engine.ImageTagged, engine.ImageLoaded, engine.ImageImported:
		if img, err := p.client.InspectImage(ctx, e.ID); err == nil {
			p.memo.note(img.ID, imageFacts{Arrived: e.At}, p.now())
		}
		_, _ = p.observeImages(ctx, opts)
	}
}
