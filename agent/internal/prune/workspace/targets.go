package workspace

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// TargetSize is what a slot's target took when it was last measured.
type TargetSize struct {
	Slot rustwide.Slot
	tree.Size
	At time.Time
}

// Targets returns the sizes that are known without a walk. A target that has
// not been measured yet is left out.
func (w *Workspace) Targets() []TargetSize { return nil }
