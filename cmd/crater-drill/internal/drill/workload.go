package drill

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// The shape of every workload. The counts are fixed, so that seeds differ in
// order, sizes and sharing but not in kind.
const (
	workers      = 4
	crates       = 32 // each is two jobs, one for each toolchain
	agentLives   = 4  // so the agent is updated three times
	libraries    = 24 // in the registry, used with Zipf's law
	gitLibraries = 8
	hugeRepos    = 3

	gitCrates      = 10 // of the crates, those that are repositories
	gitUsers       = 10
	hugeUsers      = 5
	brokenCrates   = 2
	hungryCrates   = 1
	chattyCrates   = 8
	staleLockfiles = 5
	noLockfiles    = 11
)

// part is a package, with its dependencies by name.
type part struct {
	rig.Package
	git              bool
	deps, submodules []string
	// chatter is the bytes of build output that it adds to the agent's log.
	chatter int64
}

// blueprint is a workload before anything is written. Parts come after those
// they need.
type blueprint struct {
	seed              uint64
	libraries, crates []part
}

type dice struct{ *rand.Rand }

func (d dice) kib(low, high int64) int64 { return (low + d.Int64N(high-low+1)) * rig.KiB }

// each applies change to n different parts.
func (d dice) each(parts []part, n int, change func(i int, p *part)) {
	for i, at := range d.Perm(len(parts))[:n] {
		change(i, &parts[at])
	}
}

func design(seed uint64) blueprint {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	return blueprint{seed: seed, libraries: designLibraries(d), crates: designCrates(d)}
}

func designLibraries(d dice) []part {
	var parts []part
	for i := range libraries {
		parts = append(parts, part{Package: rig.Package{Name: fmt.Sprint("lib", i), Size: d.kib(50, 400), Files: 8, Artifact: d.kib(50, 300)}})
	}
	for i := range gitLibraries {
		parts = append(parts, part{git: true, Package: rig.Package{Name: fmt.Sprint("fork", i), Size: d.kib(300, 1000), Files: 8, Artifact: d.kib(50, 300)}})
	}
	for i := range hugeRepos {
		huge := part{git: true, Package: rig.Package{Name: fmt.Sprintf("huge%d-sys", i), Size: d.kib(1000, 2000), Files: 32, Artifact: d.kib(200, 600)}}
		for k := range 2 {
			name := fmt.Sprintf("vendored%d-%d", i, k)
			parts = append(parts, part{git: true, Package: rig.Package{Name: name, Size: d.kib(1000, 2000), Files: 32}})
			huge.submodules = append(huge.submodules, name)
		}
		parts = append(parts, huge)
	}
	return parts
}

func designCrates(d dice) []part {
	popular := func(n int) func() uint64 { return rand.NewZipf(d.Rand, 1.2, 1, uint64(n-1)).Uint64 }
	library, fork, huge := popular(libraries), popular(gitLibraries), popular(hugeRepos)
	parts := make([]part, crates)
	for i := range parts {
		p := part{chatter: d.kib(100, 1000), Package: rig.Package{
			Name: fmt.Sprint("app", i), Size: d.kib(50, 500), Files: 8, Artifact: d.kib(1000, 3000), Warnings: d.kib(0, 4),
		}}
		for want := 1 + d.IntN(3); len(p.deps) < want; {
			if name := fmt.Sprint("lib", library()); !slices.Contains(p.deps, name) {
				p.deps = append(p.deps, name)
			}
		}
		parts[i] = p
	}
	d.each(parts, gitCrates, func(_ int, p *part) { p.git = true })
	d.each(parts, gitUsers, func(_ int, p *part) { p.deps = append(p.deps, fmt.Sprint("fork", fork())) })
	d.each(parts, hugeUsers, func(_ int, p *part) { p.deps = append(p.deps, fmt.Sprintf("huge%d-sys", huge())) })
	d.each(parts, chattyCrates, func(_ int, p *part) { p.chatter = d.kib(6000, 10000) })
	d.each(parts, brokenCrates+hungryCrates, func(i int, p *part) {
		if p.Flaw = rig.CompileError; i >= brokenCrates {
			p.Flaw = rig.MemoryHog
		}
	})
	d.each(parts, staleLockfiles+noLockfiles, func(i int, p *part) {
		if p.Lockfile = rig.StaleLock; i >= staleLockfiles {
			p.Lockfile = rig.NoLock
		}
	})
	return parts
}

// task is a crate that an upstream serves.
type task struct {
	part
	crate rig.Crate
}

// workload is a blueprint on an upstream, which all runs of a seed share.
type workload struct {
	seed     uint64
	upstream *rig.Upstream
	tasks    []task
}

// sandbox alternates between rustwide's two styles, since hosts have either.
func (w workload) sandbox() rig.Sandbox {
	if w.seed%2 == 0 {
		return rig.SandboxDockerExec
	}
	return rig.SandboxDocker
}

func publish(ctx context.Context, b blueprint) (workload, error) {
	up, err := rig.NewUpstream()
	if err != nil {
		return workload{}, err
	}
	w := workload{seed: b.seed, upstream: up}
	served := map[string]rig.Crate{}
	for i, p := range slices.Concat(b.libraries, b.crates) {
		for _, name := range p.deps {
			p.Deps = append(p.Deps, served[name])
		}
		for _, name := range p.submodules {
			p.Submodules = append(p.Submodules, served[name])
		}
		if p.git {
			served[p.Name], err = up.AddRepo(ctx, p.Package)
		} else {
			served[p.Name], err = up.AddCrate(p.Package)
		}
		if err != nil {
			return workload{}, errors.Join(fmt.Errorf("publish %s: %w", p.Name, err), up.Close())
		}
		if i >= len(b.libraries) {
			w.tasks = append(w.tasks, task{p, served[p.Name]})
		}
	}
	return w, nil
}
