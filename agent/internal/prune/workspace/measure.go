package workspace

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

const (
	// glance is how long a slot's entry is measured before a prune acts on it. That
	// covers about glanceFiles.
	glance      = 50 * time.Millisecond
	glanceFiles = 20_000
)

// measure sets what removing e frees once its derived entries are gone. It
// rules out an entry that cannot be removed whole.
func (r *run) measure(ctx context.Context, e *entry) bool {
	if e.measured {
		return true
	}
	size, err := r.sizeOf(ctx, e)
	if errors.Is(err, tree.ErrMount) {
		r.ruleOut(e, "a filesystem is mounted inside it")
		return false
	}
	e.size, e.measured = size, true
	return true
}

// sizeOf never walks all of a large target, except in a dry run, whose sizes are
// its result. A real removal counts as it deletes.
func (r *run) sizeOf(ctx context.Context, e *entry) (size tree.Size, err error) {
	if !e.kind.traits().inSlot || r.pass.DryRun {
		return r.walk(ctx, e)
	}
	known := r.targets.sizeOf(e)
	if known.Inodes < glanceFiles {
		ctx, cancel := context.WithTimeout(ctx, glance)
		defer cancel()
		if size, err = r.walk(ctx, e); !errors.Is(err, context.DeadlineExceeded) {
			return size, err
		}
	}
	e.sizeUncertain = true
	if known.Bytes > size.Bytes {
		size = known
	}
	return size, r.checkNoMount(e)
}

func (r *run) walk(ctx context.Context, e *entry) (tree.Size, error) {
	var tally tree.Tally
	add := func(e *entry) (tree.Size, error) {
		dir, err := r.root.Sub(e.dir)
		if err != nil {
			return tree.Size{}, err
		}
		defer dir.Close()
		return tally.Add(ctx, dir, e.name)
	}
	if e.kind.traits().linked {
		for _, d := range e.derived {
			_, _ = add(d) // one that cannot be read only makes e look smaller
		}
	}
	return add(e)
}

// checkNoMount finds what a whole walk would have: it returns tree.ErrMount for an
// entry with a mount inside it, or if that cannot be told.
func (r *run) checkNoMount(e *entry) error {
	top, err := filepath.EvalSymlinks(r.path)
	if err != nil {
		return tree.ErrMount
	}
	if mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(top, e.path()))); err != nil || len(mounts) > 0 {
		return tree.ErrMount
	}
	return nil
}
