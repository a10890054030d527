package workspace

import (
	"context"
	"crypto/rand"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// loosePrefix names entries moved to the top of the workspace, on a disk that
// was too full to make the trash folder.
const loosePrefix = prune.Folder + "-trash-"

// maxOrigin keeps a name in the trash short, as a full disk may have no room for a long one.
const maxOrigin = 48

const trashFolder = prune.Folder + "/" + prune.TrashFolder

// trash is where entries wait to be deleted: on the workspace's mount, and
// outside what crater purges.
type trash struct {
	root *tree.Dir
	pass *prune.Pass
	dir  *tree.Dir // nil until it is needed and can be made
}

// trashed is a name in the trash. The zero value is none.
type trashed struct {
	in           *tree.Dir
	folder, name string
}

// removal is an entry on its way out. Its action is recorded once it is over.
type removal struct {
	action incident.Action
	trashed
	// last has it deleted after the others, whose hard links keep its files.
	last     bool
	deleting sync.WaitGroup
	freed    tree.Size
	err      error
}

func (t *trash) close() {
	if t.dir != nil {
		t.dir.Close()
	}
}

// holds reports whether the name is what info described just before its move.
func (t trashed) holds(info tree.Info) bool {
	now, err := t.in.Stat(t.name)
	return absent(err) || (err == nil && now.Inode == info.Inode && now.Modified.Equal(info.Modified))
}

// markIdle renames the item so that no later pass takes it for a job's, should this
// one be stopped. If that fails, the later pass waits for the slot's job.
func (t *trashed) markIdle() {
	if name := t.name + ".idle"; t.in.Rename(t.name, t.in, name) == nil {
		t.name = name
	}
}

// originSuffix ends the name in the trash of what was at path.
func originSuffix(path string) string {
	return "-" + strings.ReplaceAll(path[max(len(path)-maxOrigin, 0):], "/", "+")
}

// put moves e out of from. Its name in the trash says where it was, for the
// record of a later pass that finds it there.
func (t *trash) put(from *tree.Dir, e *entry) (trashed, error) {
	if t.dir == nil {
		if own, err := t.root.Make(prune.Folder); err == nil {
			t.dir, _ = own.Make(prune.TrashFolder) // without it, entries go loose
			own.Close()
		}
	}
	item := trashed{t.dir, trashFolder, rand.Text()[:8] + originSuffix(e.path())}
	if t.dir == nil {
		item = trashed{t.root, "", loosePrefix + item.name}
	}
	if err := from.Rename(e.name, item.in, item.name); err != nil {
		return trashed{}, err
	}
	return item, nil
}

// empty deletes what the removals put in the trash, records them in order as they
// end, and returns the bytes freed. What is left is for a later finishLeftovers.
func (t *trash) empty(ctx context.Context, removals []*removal) (freed uint64) {
	for _, m := range removals {
		if m.in != nil {
			m.deleting.Add(1)
		}
	}
	go func() {
		for _, last := range []bool{false, true} {
			var group errgroup.Group
			group.SetLimit(4)
			for _, m := range removals {
				if m.in != nil && m.last == last {
					group.Go(func() error {
						defer m.deleting.Done()
						m.freed, m.err = m.in.Remove(ctx, m.name)
						return nil
					})
				}
			}
			_ = group.Wait() // each removal holds its own error
		}
	}()
	for _, m := range removals {
		m.deleting.Wait()
		freed += m.freed.Bytes
		t.record(ctx, m)
	}
	return freed
}

func (t *trash) record(ctx context.Context, m *removal) {
	switch {
	case m.err == nil:
		m.action.Bytes, m.action.Inodes = m.freed.Bytes, m.freed.Inodes
		t.pass.RecordAction(m.action)
		return
	case ctx.Err() != nil && m.in != nil:
		m.action.Error = "the prune was stopped, and the next one deletes the rest"
	default:
		m.action.Error = m.err.Error()
	}
	t.pass.RecordAction(m.action)
	t.recordPart(m.action.What, "part of a removal that did not finish", m.freed)
	t.keepRest(ctx, m.trashed, m.err)
}

// recordPart records space that came back from something less than a whole entry.
func (t *trash) recordPart(what string, why removalReason, freed tree.Size) {
	if freed.Inodes > 0 {
		t.pass.RecordAction(incident.Action{Kind: incident.Trash, What: what, Why: string(why), Bytes: freed.Bytes, Inodes: freed.Inodes})
	}
}

// keepRest reports what a deletion that failed has left in the trash.
func (t *trash) keepRest(ctx context.Context, item trashed, err error) {
	if err != nil && item.in != nil && ctx.Err() == nil {
		left, _ := item.in.Measure(ctx, item.name) // a lower bound will do
		t.pass.KeepUndeletable(incident.Trash, path.Join(item.folder, item.name), err, left.Bytes)
	}
}

// finishLeftovers deletes what an earlier pass left behind, unless inUse says that
// a job may have it mounted.
func (t *trash) finishLeftovers(ctx context.Context, inUse func(name string) bool) {
	finish := func(dir *tree.Dir, folder, prefix string) {
		remove := dir.Remove
		if t.pass.DryRun {
			remove = dir.Measure
		}
		names, _ := dir.Names() // the next pass looks again
		for _, name := range names {
			switch {
			case !strings.HasPrefix(name, prefix):
			case inUse(name):
				t.pass.Keep(incident.Trash, path.Join(folder, name), string(inAttempt), 0)
			default:
				freed, err := remove(ctx, name)
				t.recordPart(path.Join(folder, name), "left by a prune that was cut off", freed)
				t.keepRest(ctx, trashed{dir, folder, name}, err)
			}
		}
	}
	finish(t.root, "", loosePrefix)
	if dir, err := t.root.Sub(trashFolder); err == nil {
		t.dir = dir
		finish(dir, trashFolder, "")
	}
}
