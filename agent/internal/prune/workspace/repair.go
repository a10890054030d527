package workspace

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// quickVerify is how long a prune may put off its first removal.
	quickVerify = 150 * time.Millisecond
	// maxUnpacked is cargo's own limit on a crate's unpacked size.
	maxUnpacked = 512 << 20
)

// Repair finishes any clean-up that was cut off, and removes what would fail every
// later job, however much room the disk has. Afresh is for when a job has failed on
// damage: it looks deeper, and at what an earlier call found whole.
func (w *Workspace) Repair(ctx context.Context, pass *prune.Pass, afresh bool) error {
	return w.withRun(ctx, pass, func(r *run) error {
		if afresh {
			w.verified = time.Time{}
		}
		// File times come from a clock that lags by a tick.
		started := time.Now().Add(-time.Second)
		truncated := r.markTruncated(ctx, r.scan(registrySource{}, crateFile{})[incident.CrateFile])
		poisoned := r.findPoisoned(ctx, afresh)
		err := r.removeAll(ctx, append(truncated, poisoned...))
		if ctx.Err() == nil {
			r.noteLeft(poisoned)
		}
		if err == nil && ctx.Err() == nil && !pass.DryRun && r.skipped == 0 {
			w.verified = started
		}
		return err
	})
}

// findPoisoned looks at what a repair of this depth should, and at what an earlier one
// had to leave.
func (r *run) findPoisoned(ctx context.Context, afresh bool) (poisoned []*entry) {
	everything := afresh || r.verified.IsZero()
	wanted := []kind{crateCache{}}
	if everything || len(r.suspects) > 0 {
		wanted = []kind{gitCheckout{}, gitDB{}, crateCache{}}
	}
	if afresh || len(r.suspects) > 0 { // these are many, or large, and wait for a job to fail
		wanted = append(wanted, registrySource{}, target{})
	}
	found := r.scan(wanted...)
	for _, k := range wanted {
		traits := k.traits()
		for _, e := range found[traits.Kind] {
			due := afresh || r.suspects[e.path()]
			switch traits.Kind {
			case incident.CrateCache:
				due = e.dir != rustwide.GitRepos && time.Unix(0, e.changed).After(r.verified)
			case incident.GitCheckout, incident.GitDB:
				due = due || everything
			default:
			}
			if due && !e.damaged && ctx.Err() == nil && traits.damage(ctx, r, e, afresh || r.suspects[e.path()]) != "" {
				e.poisoned, poisoned = true, append(poisoned, e)
			}
		}
	}
	return poisoned
}

// noteLeft remembers the damaged entries that a live job has kept, for the next repair.
func (r *run) noteLeft(poisoned []*entry) {
	r.suspects = map[string]bool{}
	for _, e := range poisoned {
		if !e.removed {
			r.suspects[e.path()] = true
		}
	}
	r.damageLeft.Store(len(r.suspects) > 0)
}

// DamageLeft reports that the last Repair had to leave a damaged entry, and should be repeated.
func (w *Workspace) DamageLeft() bool { return w.damageLeft.Load() }

// verifyBriefly marks what truncated files it has time for. Repair does the rest.
func verifyBriefly(ctx context.Context, r *run, files []*entry) ([]*entry, error) {
	ctx, cancel := context.WithTimeout(ctx, quickVerify)
	defer cancel()
	r.markTruncated(ctx, files)
	return files, nil
}

// markTruncated finds the .crate files that a full disk cut short, newest
// first, until ctx ends. Cargo never downloads such a file again.
func (r *run) markTruncated(ctx context.Context, files []*entry) []*entry {
	var suspects, truncated []*entry
	for _, e := range files {
		// One that was unpacked to the end is whole.
		if time.Unix(0, e.changed).After(r.verified) && (len(e.derived) == 0 || e.derived[0].damaged) {
			suspects = append(suspects, e)
		}
	}
	slices.SortFunc(suspects, func(a, b *entry) int { return cmp.Compare(b.changed, a.changed) })
	for _, e := range suspects {
		if ctx.Err() != nil {
			break
		}
		if file, err := r.openFile(e); err == nil {
			e.damaged = r.verifier.truncated(file)
			if e.damaged {
				truncated = append(truncated, e)
			}
			file.Close()
		}
	}
	return truncated
}

// openFile opens an entry that is a regular file.
func (r *run) openFile(e *entry) (*os.File, error) {
	dir, err := r.root.Sub(e.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(e.name)
}

// verifier keeps its buffers from one file to the next.
type verifier struct {
	buffer bufio.Reader
	gzip   gzip.Reader
}

// truncated reports gzip data that ends early. Cargo replaces an empty file
// itself, and what is not gzip at all is no full disk's doing.
func (v *verifier) truncated(r io.Reader) bool {
	v.buffer.Reset(r)
	if magic, _ := v.buffer.Peek(2); len(magic) == 0 || string(magic) != "\x1f\x8b"[:len(magic)] {
		return false
	}
	err := v.gzip.Reset(&v.buffer)
	if err == nil {
		v.gzip.Multistream(false)
		if _, err = io.Copy(io.Discard, io.LimitReader(&v.gzip, maxUnpacked)); err == nil {
			return false
		}
	}
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}
