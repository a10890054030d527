package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func newRetryList(g *globals) *cobra.Command {
	var asJSON bool
	var alsoNames []string
	var records recordFlags
	cmd := &cobra.Command{
		Use:   "retry-list [PATH...]",
		Short: "List the crates that the host failed, for crater to run again",
		Long: `Retry-list prints each crate whose job failed through the host's fault, once, in
the format of crater's crate lists: name or org/repo. It reads logs as diagnose
does. With no PATH it reads this host's ledger, or a fleet's archive.`,
		Example: `  crater-sidecar retry-list all.tar.zst > retry.txt
  crater-sidecar retry-list --also out-of-memory,timeout logs/
  crater-sidecar retry-list --from s3://crater-records/prod --experiment pr-137045`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			also, err := parseChoices("also", alsoNames, crater.Causes())
			if err != nil {
				return err
			}
			filter, err := records.filter(cmd)
			if err != nil {
				return err
			}
			if len(paths) > 0 && records.from+records.since+records.host != "" {
				return usageError{errors.New("--from, --since and --host pick among records, not logs: leave them out, or the PATH")}
			}
			if len(paths) > 0 && strings.Contains(paths[0], "://") {
				return usageError{errors.New("a PATH is a file on this machine: give an archive's URL with --from")}
			}
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			list := &retryList{out: bufio.NewWriter(cmd.OutOrStdout()), asJSON: asJSON, also: also, listed: map[string]struct{}{}, guessed: map[string]crater.Cause{}}
			switch {
			case len(paths) > 0:
				err = list.addLogs(cmd, cfg, paths, filter.Experiment)
			case records.from != "":
				err = list.addArchive(cmd, cfg, records.from, filter)
			default:
				err = list.addLedger(cmd, cfg, filter)
			}
			err = cmp.Or(list.finish(), err)
			flushErr := list.out.Flush()
			if list.unnamed > 0 {
				warn(cmd, "%s left out: the log names no crate that a list can hold. "+
					"diagnose or incidents shows them, with any candidates.", english.Plural(list.unnamed, "failed job", ""))
			}
			if list.guesses > 0 {
				warn(cmd, "the last %s only possibly hit: they ran during a fault, and nothing shows whether it failed them.",
					english.Plural(list.guesses, "crate was", "crates were"))
			}
			if err == nil {
				return flushErr
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	records.add(cmd, fromArchive)
	cmd.Flags().StringSliceVar(&alsoNames, "also", nil, "add the jobs with these `causes`, whoever is to blame, such as out-of-memory")
	return cmd
}

// warnOfGaps says so when the daemon did not see all of the log, or the ledger has not kept all of it.
func warnOfGaps(cmd *cobra.Command, cfg config.Config, filter incident.Filter) {
	if n, err := agent.CountUnlisted(cmd.Context(), cfg, filter); n > 0 && err == nil {
		warn(cmd, "crates may be missing: the ledger had no room for %s. "+
			"retry-list on the run's report finds them all.", english.Plural(n, "job", ""))
	}
	periods := 0
	filter.Causes = []crater.Cause{incident.Blind}
	// An error is reported by the reading of the jobs.
	_ = agent.ReadIncidents(cmd.Context(), cfg, filter, func(in incident.Incident) error {
		if in.Resource == incident.Logs {
			periods++
		}
		return nil
	})
	if periods > 0 {
		warn(cmd, "crates may be missing: lines of the log were lost in %s. "+
			"`incidents --cause blind` says when, and retry-list on the run's report finds them all.", english.Plural(periods, "period", ""))
	}
}

// retryList prints each crate when it first fails, and keeps only the names.
type retryList struct {
	out     *bufio.Writer
	asJSON  bool
	also    []crater.Cause
	listed  map[string]struct{}
	unnamed int
	// contained holds the jobs that the daemon stopped, until all of a crate's are known.
	contained []incident.Job
	// guessed holds the crates that were possibly hit, and guesses counts those of them that were only that.
	guessed map[string]crater.Cause
	guesses int
}

func (l *retryList) addLogs(cmd *cobra.Command, cfg config.Config, paths []string, experiment string) error {
	seen := experiments{}
	defer seen.warnIfAbsent(cmd, experiment)
	return logInput{paths: paths}.read(cmd, cfg, l.out, func(job crater.Job) error {
		if experiment == "" {
			return l.add(job)
		}
		if seen[job.Experiment] = true; job.Experiment != experiment {
			return nil
		}
		return l.add(job)
	})
}

// addLedger goes by blame as the probes corrected it. The reader holds no lock while a slow pipe waits.
func (l *retryList) addLedger(cmd *cobra.Command, cfg config.Config, filter incident.Filter) error {
	warnOfBacklog(cmd, cfg)
	warnOfGaps(cmd, cfg, filter)
	warnOfLedgerExperiment(cmd, cfg, filter.Experiment)
	return agent.ReadMatchingJobs(cmd.Context(), cfg, filter, l.addRecorded)
}

func (l *retryList) addArchive(cmd *cobra.Command, cfg config.Config, from string, filter incident.Filter) error {
	var hosts []archive.Summary
	err := readArchive(cmd, cfg, from, filter, func(h archive.Host) (err error) {
		for _, in := range h.Incidents {
			for _, job := range in.Jobs {
				if filter.MatchesJob(in, job) {
					err = cmp.Or(err, l.addRecorded(job))
				}
			}
		}
		if s, ok := h.Summarise(time.Now(), filter); ok {
			hosts = append(hosts, s)
		}
		return err
	})
	if warnOfHosts(cmd, hosts); len(hosts) == 0 && err == nil {
		warn(cmd, "no host has a record that matches")
	}
	return err
}

func (l *retryList) addRecorded(job incident.Job) error {
	if name := job.RetryName(); job.PossiblyHit && name != "" {
		l.guessed[name] = job.Cause
		return nil
	}
	if job.Contained {
		l.contained = append(l.contained, job)
	}
	return l.add(job.Job)
}

// finish adds the crates that can be told only from all of the records.
func (l *retryList) finish() (err error) {
	for _, job := range incident.StoppedOnce(l.contained) {
		if job.Blame != crater.BlameHost { // or it has been added
			job.Blame = crater.BlameHost
			err = cmp.Or(err, l.add(job.Job))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.guessed)) {
		if _, ok := l.listed[name]; !ok {
			l.guesses++
			err = cmp.Or(err, l.print(name, l.guessed[name], true))
		}
	}
	return err
}

func (l *retryList) add(job crater.Job) error {
	if job.Blame != crater.BlameHost && !slices.Contains(l.also, job.Cause) {
		return nil
	}
	name := job.RetryName()
	if name == "" {
		l.unnamed++
		return nil
	}
	if _, ok := l.listed[name]; ok {
		return nil
	}
	l.listed[name] = struct{}{}
	return l.print(name, job.Cause, false)
}

func (l *retryList) print(name string, cause crater.Cause, possiblyHit bool) error {
	if l.asJSON {
		return printJSON(l.out, struct {
			Crate       string       `json:"crate"`
			Cause       crater.Cause `json:"cause"`
			PossiblyHit bool         `json:"possibly_hit,omitempty"`
		}{name, cause, possiblyHit})
	}
	_, err := fmt.Fprintln(l.out, name)
	return err
}
