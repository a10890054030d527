package fullsize

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Naming scores the daemon's retry list against what really happened.
type Naming struct {
	// Named, Possibly and Missed sum to the jobs that the host failed: their crate is on the
	// list, is on it as possibly hit, or is not on it.
	Named    int `json:"named"`
	Possibly int `json:"possibly"`
	Missed   int `json:"missed"`
	// Wrong counts the crates that are listed as failed though the host failed neither job.
	Wrong int `json:"wrong"`
}

func (n *Naming) add(other Naming) {
	n.Named, n.Possibly, n.Missed, n.Wrong = n.Named+other.Named, n.Possibly+other.Possibly, n.Missed+other.Missed, n.Wrong+other.Wrong
}

// lastWords is how long the daemon gets to judge the last failures, and to store them.
const lastWords = 8 * time.Second

// awaitLastWords makes room for a ledger that has had none.
func (r *run) awaitLastWords(ctx context.Context) error {
	if r.policy != DryRun && len(r.record.failedAfterTouch()) == 0 {
		return nil
	}
	return errors.Join(r.boot.Unfill(), rig.Sleep(ctx, lastWords))
}

func (r *run) scoreNames(ctx context.Context) error {
	if r.policy != DryRun {
		return nil
	}
	out, err := r.sidecar.Run(ctx, "retry-list", "--json")
	possibly := map[string]bool{}
	for line := range strings.Lines(out) {
		var listed struct {
			Crate       string `json:"crate"`
			PossiblyHit bool   `json:"possibly_hit"`
		}
		err = errors.Join(err, json.Unmarshal([]byte(line), &listed))
		possibly[strings.TrimPrefix(listed.Crate, "rig/")] = listed.PossiblyHit
	}
	n, hit := &r.record.naming, map[string]bool{}
	for _, j := range r.record.jobs {
		if r.record.outcomeOf(j) == good && !j.runaway {
			continue
		}
		hit[j.Crate.Name] = true
		switch guess, listed := possibly[j.Crate.Name]; {
		case !listed:
			n.Missed++
			fmt.Fprintf(&r.notes, "not on the retry list: %s on %s\n", j.Crate, j.Worker)
		case guess:
			n.Possibly++
		default:
			n.Named++
		}
	}
	for crate, guess := range possibly {
		if !guess && !hit[crate] {
			n.Wrong++
			fmt.Fprintf(&r.notes, "wrongly on the retry list: %s\n", crate)
		}
	}
	return err
}
