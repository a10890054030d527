package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/fleet"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// recordFlags say whose records a command reads, and which.
type recordFlags struct{ from, experiment, since, host string }

func (f *recordFlags) add(cmd *cobra.Command, from string) {
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "", from)
	flags.StringVar(&f.experiment, "experiment", "", "only the experiment with this `name`")
	flags.StringVar(&f.since, "since", "", "only from this `time` on: an age like 24h or 7d, or a date")
	flags.StringVar(&f.host, "host", "", "only the host with this `name`")
}

const fromArchive = "read the fleet's archive at this `URL` or folder, in place of this host's ledger"

func (f recordFlags) filter(cmd *cobra.Command) (filter incident.Filter, err error) {
	if err := refuseEmpty(cmd, "from", "experiment", "host"); err != nil {
		return filter, err
	}
	filter = incident.Filter{Host: f.host, Experiment: f.experiment}
	if f.since != "" {
		filter.Since, err = parseTime("--since", f.since)
	}
	return filter, err
}

// parseTime reads an age or a time, which is UTC unless it says otherwise.
func parseTime(flag, text string) (time.Time, error) {
	if age, err := config.ParseDuration(text); err == nil {
		return time.Now().Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usageError{fmt.Errorf("%s cannot be %q: give an age like 24h or 7d, or a date like 2026-08-20", flag, text)}
}

// errSkipped follows the results of an archive that could not all be read.
var errSkipped = errors.New("some files were skipped: the results are incomplete")

// readArchive names each file that it skips, goes on, and then returns errSkipped.
func readArchive(cmd *cobra.Command, cfg config.Config, from string, filter incident.Filter, visit func(archive.Host) error) error {
	var skipped error
	seen := experiments{}
	err := agent.ReadArchive(cmd.Context(), cfg, from, filter, func(name string, why error) {
		skipped = errSkipped
		warn(cmd, "%s", plaintext.Line(fmt.Sprintf("skipped %s/%s: %s", strings.TrimSuffix(from, "/"), name, plaintext.Cause(why.Error()))))
	}, func(h archive.Host) error {
		seen.addHost(h, filter.Experiment)
		return visit(h)
	})
	if _, wrong := errors.AsType[config.FlagError](err); wrong {
		return usageError{err}
	} else if err != nil {
		return errors.New(plaintext.Line(plaintext.Cause(err.Error())))
	}
	seen.warnIfAbsent(cmd, filter.Experiment)
	return skipped
}

// experiments holds the names in the records that a command has read, for an --experiment that is mistyped.
type experiments map[string]bool

func (e experiments) addIncident(in incident.Incident) {
	e[in.Experiment] = true
	for _, job := range in.Jobs {
		e[job.Experiment] = true
	}
}

func (e experiments) addHost(h archive.Host, wanted string) {
	for _, in := range h.Incidents {
		e.addIncident(in)
	}
	for _, period := range h.Periods {
		e[period.Experiment] = true
	}
	// A host with a release that keeps no tally may have neither.
	if wanted != "" && !e[wanted] {
		if _, ran := h.Summarise(time.Now(), incident.Filter{Experiment: wanted}); ran {
			e[wanted] = true
		}
	}
}

// warnIfAbsent lists the names, nearest first, unless wanted is empty or among them.
func (e experiments) warnIfAbsent(cmd *cobra.Command, wanted string) {
	const mostNamed = 10
	if delete(e, ""); wanted == "" || e[wanted] || len(e) == 0 {
		return
	}
	names := slices.SortedFunc(maps.Keys(e), func(a, b string) int {
		return cmp.Or(levenshtein.ComputeDistance(wanted, a)-levenshtein.ComputeDistance(wanted, b), strings.Compare(a, b))
	})
	if len(names) > mostNamed {
		names = append(names[:mostNamed], fmt.Sprintf("and %d more", len(names)-mostNamed))
	}
	warn(cmd, "found nothing for the experiment %q, only for: %s", wanted, plaintext.Line(strings.Join(names, ", ")))
}

// warnOfLedgerExperiment is warnIfAbsent for this host's ledger.
func warnOfLedgerExperiment(cmd *cobra.Command, cfg config.Config, wanted string) {
	if wanted == "" {
		return
	}
	seen := experiments{}
	// An error is reported by the reading of the records themselves.
	_ = agent.ReadIncidents(cmd.Context(), cfg, incident.Filter{}, func(in incident.Incident) error {
		seen.addIncident(in)
		return nil
	})
	seen.warnIfAbsent(cmd, wanted)
}

// warnOfHosts says which hosts' records may be incomplete.
func warnOfHosts(cmd *cobra.Command, hosts []archive.Summary) {
	gaps := fleet.Gaps(hosts)
	if names := fleet.Names(hosts, func(h archive.Summary) bool { return h.Ending == archive.Unended }); len(names) > 0 {
		gaps = append(gaps, page.Plain(page.Count(len(names), "host")+" with no last record yet (still running, or only just gone): ").Then("", page.Quotes(names)))
	}
	for _, gap := range gaps {
		warn(cmd, "%s", gap)
	}
}
