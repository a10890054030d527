package workspace

import (
	"slices"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const scratchKind incident.Kind = "scratch"

// scratch is a kind that only this file knows: a folder beside a slot's source.
type scratch struct{}

func (scratch) traits() traits {
	return traits{Kind: scratchKind, minCost: 1}
}

func (k scratch) scan(r *run, _ scanned) []*entry {
	return r.list(k, func(_ *tree.Dir, e *entry, _ tree.Info) bool { return e.name == "scratch" }, r.subfolders(rustwide.Builds)...)
}

func (scratch) pinned(r *run, e *entry, _ pins) keepReason {
	_, live := r.statSource(e.slot())
	return inAttempt.when(live)
}

func (scratch) recheck(*run, *entry, *tree.Dir, tree.Info) keepReason { return "" }
func (scratch) cost(*run, *entry) float64                             { return 0 }
func (scratch) reason(*run, *entry) removalReason                     { return "its attempt is over" }
func (scratch) inPlace(*entry) (string, bool)                         { return "", false }

func TestANewKindTakesOneFileAndOneLine(t *testing.T) {
	before := kinds
	t.Cleanup(func() { kinds = before })
	kinds = append(slices.Clip(kinds), scratch{})

	checkPin(t, scratch{}, func(t *testing.T, ws *rig.Workspace, _ *Workspace) (string, func() func()) {
		rigtest.Check(t, rig.WriteFile(ws.Path(rustwide.Builds, jobSlot, "scratch/file"), 4096))
		return ws.Path(rustwide.Builds, jobSlot, "scratch"), jobListing(t, ws)
	})
	if !slices.Contains(Removables(), scratchKind) {
		t.Errorf("it is not among %+v", Removables())
	}
}
