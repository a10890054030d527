package classify

import (
	"cmp"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// History is what a job's attempts have shown so far.
type History struct {
	Current Attempt `json:"current,omitzero"`
	// Earlier is the best explanation of the attempts before Current.
	Earlier *Explanation `json:"earlier,omitempty"`
}

// Retry closes the current attempt.
func (h *History) Retry(now func() time.Time) {
	h.Current.Close(now)
	if c := h.Current.Explain(); c.Rank > 0 && (h.Earlier == nil || c.Rank > h.Earlier.Rank) {
		h.Earlier = &c
	}
	h.Current = Attempt{}
}

// Explain says why the job failed, if it did. The last attempt decides, unless it shows no more
// than what an earlier fault would have left behind.
func (h *History) Explain() Explanation {
	c := h.Current.Explain()
	settled := c.Cause == crater.CauseNone || c.Rank == RankCrate || c.Rank == RankTest
	if h.Earlier == nil || settled || c.Rank > h.Earlier.Rank {
		return c
	}
	if c.Rank < h.Earlier.Rank {
		return *h.Earlier
	}
	c.Git = cmp.Or(h.Earlier.Git, c.Git)
	c.Path = cmp.Or(h.Earlier.Path, c.Path)
	if c.Area == crater.AreaUnknown {
		c.Area = h.Earlier.Area
	}
	return c
}
