package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
)

// loosePrefix names entries moved to the top of the workspace, on a disk that
// was too full to make the trash folder.
const loosePrefix = prune.Folder + "-trash-"

// trash is where entries wait to be deleted: on the workspace's mount, and
// outside what crater purges.
type trash struct {
	root  *tree.Dir
	dir   *tree.Dir // nil until it is needed and can be made
	items []trashed
}

type trashed struct {
	in   *tree.Dir
	name string
}

func (t *trash) close() {
	if t.dir != nil {
		t.dir.Close()
	}
}

func (t *trash) put(from *tree.Dir, name string) error {
	if t.dir == nil {
		if own, err := t.root.Make(prune.Folder); err == nil {
			t.dir, _ = own.Make(prune.TrashFolder) // without it, entries go loose
			own.Close()
		}
	}
	item := trashed{t.dir, rand.Text()[:12]}
	if t.dir == nil {
		item = trashed{t.root, loosePrefix + item.name}
	}
	if err := from.Rename(name, item.in, item.name); err != nil {
		return err
	}
	t.items = append(t.items, item)
	return nil
}

// empty deletes what was put. What resists, or is cut off by ctx, is left for
// finishLeftovers to try again and report.
func (t *trash) empty(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(4)
	for _, item := range t.items {
		group.Go(func() error { return item.in.Remove(ctx, item.name) })
	}
	_ = group.Wait()
	t.items = t.items[:0]
	return ctx.Err()
}

// finishLeftovers deletes what an earlier pass left behind.
func (t *trash) finishLeftovers(ctx context.Context, pass *prune.Pass) {
	finish := func(dir *tree.Dir, folder, prefix string) {
		names, _ := dir.Names() // the next pass looks again
		for _, name := range names {
			if !strings.HasPrefix(name, prefix) {
				continue
			}
			size, err := dir.Measure(ctx, name)
			if !pass.DryRun {
				err = dir.Remove(ctx, name)
			}
			switch what := path.Join(folder, name); {
			case err == nil && size.Inodes > 0:
				pass.RecordAction(incident.Action{Kind: incident.Trash, What: what, Why: "left by a prune that was cut off", Bytes: size.Bytes, Inodes: size.Inodes})
			case err != nil && ctx.Err() == nil:
				pass.Keep(incident.Trash, what, "it cannot be deleted: "+errors.Unwrap(err).Error(), size.Bytes)
			}
		}
	}
	finish(t.root, "", loosePrefix)
	folder := path.Join(prune.Folder, prune.TrashFolder)
	if dir, err := t.root.Sub(folder); err == nil {
		t.dir = dir
		finish(dir, folder, "")
	}
}
