package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

// scoresNames reports a run in which jobs fail beside the daemon.
func (t trial) scoresNames() bool {
	return t.policy == DryRun || t.policy == Sidecar && t.triesTheHost()
}

// triesTheHost reports a scenario in which only a trial job tells whose fault the failures are.
func (t trial) triesTheHost() bool {
	return t.setup.mishap.fault != 0 || t.setup.load.compilerCrashes || t.setup.load.flawedInARow > 0
}

// awaitLastWords makes room for a ledger that has had none.
func (r *run) awaitLastWords(ctx context.Context) error {
	if !r.scoresNames() && len(r.record.failedAfterTouch()) == 0 {
		return nil
	}
	return errors.Join(r.boot.Unfill(), rig.Sleep(ctx, lastWords))
}

func (r *run) scoreNames(ctx context.Context) error {
	if !r.scoresNames() {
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
		// A crate that was handed back has no job here, and may have failed one.
		reported := slices.ContainsFunc(r.record.jobs, func(j job) bool { return j.Crate.Name == crate })
		if healthy := r.triesTheHost() && !r.record.hasFault; healthy || !guess && !hit[crate] && reported {
			n.Wrong++
			fmt.Fprintf(&r.notes, "wrongly on the retry list: %s\n", crate)
		}
	}
	return err
}
