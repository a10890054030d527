package drill

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

// Account holds what `fleet` and `footprints` say of a run against what really happened.
type Account struct {
	Said  Counts `json:"said"`
	Truth Counts `json:"truth"`
	// WouldSave is a dry run's estimate.
	WouldSave int `json:"would_save"`
	// Footprints is how many large crates were compared, and WorstPercent the greatest error.
	Footprints   int     `json:"footprints"`
	WorstPercent float64 `json:"worst_percent"`
	// PurgeSeconds is the worker time that crater's purges are said to have cost.
	PurgeSeconds float64 `json:"purge_seconds"`
}

// Counts are the figures that must be equal.
type Counts struct {
	Jobs int `json:"jobs"`
	// Failed has the jobs that were possibly hit too.
	Failed  int `json:"failed"`
	GivenUp int `json:"given_up"`
	Fences  int `json:"fences"`
	Purges  int `json:"purges"`
}

func (c Counts) plus(more Counts) Counts {
	return Counts{c.Jobs + more.Jobs, c.Failed + more.Failed, c.GivenUp + more.GivenUp, c.Fences + more.Fences, c.Purges + more.Purges}
}

func (a *Account) add(more Account) {
	a.Said, a.Truth, a.WouldSave = a.Said.plus(more.Said), a.Truth.plus(more.Truth), a.WouldSave+more.WouldSave
	a.Footprints, a.WorstPercent = a.Footprints+more.Footprints, hundredths(max(a.WorstPercent, more.WorstPercent))
	a.PurgeSeconds = hundredths(a.PurgeSeconds + more.PurgeSeconds)
}

// scoreAccount reads the archive of a daemon that has stopped.
func (r *run) scoreAccount(ctx context.Context) error {
	if r.sidecar == nil {
		return nil
	}
	type work struct {
		Lost        int `json:"lost"`
		PossiblyHit int `json:"possibly_hit"`
		WouldSave   int `json:"would_save"`
		Tally       struct {
			GivenUp int `json:"given_up"`
			Fences  int `json:"fences"`
			Purges  int `json:"crater_purges"`
			Waits   struct {
				Purge float64 `json:"purge_seconds"`
			} `json:"waits"`
		} `json:"tally"`
	}
	var said struct {
		Jobs     int  `json:"jobs"`
		InDryRun work `json:"in_dry_run"`
		Live     work `json:"live"`
	}
	out, err := r.sidecar.Run(ctx, "fleet", "--summary", "--json")
	if err = cmp.Or(err, json.Unmarshal([]byte(out), &said)); err != nil {
		return err
	}
	w, a := cmp.Or(said.InDryRun, said.Live), &r.record.account
	a.Said, a.WouldSave, a.PurgeSeconds = Counts{said.Jobs, w.Lost + w.PossiblyHit, w.Tally.GivenUp, w.Tally.Fences, w.Tally.Purges}, w.WouldSave, w.Tally.Waits.Purge
	if r.setup.load.upset == jumpClock { // its stand-in changes every file, as a job would
		return nil
	}
	return r.scoreFootprints(ctx)
}

// scoreFootprints compares the largest crates that passed.
func (r *run) scoreFootprints(ctx context.Context) error {
	const large, most = 512 * rig.MiB, 5
	type footprint struct {
		Crate  string `json:"crate"`
		Target int64  `json:"target_bytes"`
		Layer  int64  `json:"layer_bytes"`
	}
	var listed []footprint
	out, err := r.sidecar.Run(ctx, "footprints", "--json")
	for line := range strings.Lines(out) {
		var f footprint
		err, listed = cmp.Or(err, json.Unmarshal([]byte(line), &f)), append(listed, f)
	}
	jobs := slices.DeleteFunc(slices.Clone(r.record.jobs), func(j job) bool {
		return j.Recorded != rig.RecordedPass || max(j.takes.work, j.takes.boot) < large
	})
	slices.SortStableFunc(jobs, func(a, b job) int { return cmp.Compare(b.takes.work+b.takes.boot, a.takes.work+a.takes.boot) })
	jobs = slices.CompactFunc(jobs, func(a, b job) bool { return a.Crate.Name == b.Crate.Name })
	for _, j := range jobs[:min(len(jobs), most)] {
		var f footprint
		if i := slices.IndexFunc(listed, func(f footprint) bool { return f.Crate == j.Crate.String() }); i >= 0 {
			f = listed[i]
		}
		off := 100 * (math.Abs(float64(f.Target-j.takes.work)) + math.Abs(float64(f.Layer-j.takes.boot))) / float64(j.takes.work+j.takes.boot)
		fmt.Fprintf(&r.notes, "footprint of %s: %d and %d for %d and %d\n", j.Crate, f.Target, f.Layer, j.takes.work, j.takes.boot)
		r.record.account.add(Account{Footprints: 1, WorstPercent: off})
	}
	return err
}

// trueCounts takes a row with all but its Account.
func (r *record) trueCounts(row Row) Counts {
	c := Counts{Jobs: r.begun, Failed: row.Lost + row.Broken + row.CutOff, Fences: row.Fenced, GivenUp: row.Contained}
	for _, p := range r.purges {
		if !r.fenced || p.at.Before(r.lastWork) { // the drill's watcher outlives the agent
			c.Purges++
		}
	}
	for _, j := range r.jobs { // only a daemon that gives a runaway up can tell that it is to blame
		if j.Attempts == 0 { // its crate could not be downloaded
			c.Jobs++
		}
		if _, givenUp := r.givenUp(j); j.runaway && !givenUp && r.outcomeOf(j) == good {
			c.Failed++
		}
	}
	return c
}

// accountVerdicts is for the scenarios that ran under both modes.
func accountVerdicts(rows []Row) (text string) {
	const tolerance = 10 // percent
	var all Account
	for _, dry := range rows {
		all.add(dry.Account)
		i := slices.IndexFunc(rows, func(r Row) bool { return r.Scenario == dry.Scenario && r.Policy == Sidecar })
		if dry.Policy != DryRun || i < 0 {
			continue
		}
		live := rows[i]
		for _, r := range []Row{dry, live} {
			text += target(r.Account.Said == r.Account.Truth, fmt.Sprintf("%s, %s: counts %+v, and the truth is %+v", r.Scenario, r.Policy, r.Account.Said, r.Account.Truth))
		}
		saved := dry.Lost - live.Lost
		text += target(100*math.Abs(float64(dry.Account.WouldSave-saved)) <= float64(tolerance*saved),
			fmt.Sprintf("%s: estimates the jobs saved within %d%% (%d for %d)", dry.Scenario, tolerance, dry.Account.WouldSave, saved))
	}
	if all.Footprints > 0 {
		text += target(all.WorstPercent <= tolerance, fmt.Sprintf("has the footprints of %d large crates within %d%% (%.1f%%)", all.Footprints, tolerance, all.WorstPercent))
	}
	if text == "" {
		return ""
	}
	return "\nThe targets of `fleet` and `footprints`:\n\n" + text
}
