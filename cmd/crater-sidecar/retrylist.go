package main

import (
	"bufio"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

func newRetryList(g *globals) *cobra.Command {
	var asJSON bool
	var alsoNames []string
	cmd := &cobra.Command{
		Use:   "retry-list [PATH...]",
		Short: "List the crates that the host failed, for crater to run again",
		Long: `Retry-list prints each crate whose job failed through the host's fault, once, in
the format of crater's crate lists: name or org/repo. It reads logs as diagnose
does, or this host's ledger when no PATH is given.`,
		Example: `  crater-sidecar retry-list all.tar.zst > retry.txt
  crater-sidecar retry-list --also out-of-memory,timeout logs/`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			also, err := parseChoices("also", alsoNames, watcher.Causes())
			if err != nil {
				return err
			}
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			list := &retryList{out: bufio.NewWriter(cmd.OutOrStdout()), asJSON: asJSON, also: also, listed: map[string]struct{}{}}
			if len(paths) > 0 {
				err = readLogs(cmd, cfg, paths, list.out, func(job watcher.Job) error { return list.add(job, false) })
			} else {
				warnOfBacklog(cmd, cfg)
				warnOfGaps(cmd, cfg)
				err = list.addLedger(cmd, cfg)
			}
			flushErr := list.out.Flush()
			if list.unnamed > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: %s left out: the log names no crate that a list can hold. "+
					"diagnose or incidents shows them, with any candidates.\n", english.Plural(list.unnamed, "failed job", ""))
			}
			if list.guesses > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: the last %s only possibly hit: a fault kept the log from showing how they ended.\n",
					english.Plural(list.guesses, "crate was", "crates were"))
			}
			if err == nil {
				return flushErr
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	cmd.Flags().StringSliceVar(&alsoNames, "also", nil, "add the jobs with these `causes`, whoever is to blame, such as out-of-memory")
	return cmd
}

// warnOfGaps says so when the daemon did not see all of the log.
func warnOfGaps(cmd *cobra.Command, cfg agent.Config) {
	spells := 0
	// An error is reported by the reading of the jobs.
	_ = agent.ReadIncidents(cmd.Context(), cfg, agent.IncidentFilter{Causes: []watcher.Cause{agent.CauseBlind}}, func(in agent.Incident) error {
		if in.Resource == agent.ResourceLogs {
			spells++
		}
		return nil
	})
	if spells > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: crates may be missing: lines of the log were lost in %s. "+
			"`incidents --cause blind` says when, and retry-list on the run's report finds them all.\n", english.Plural(spells, "spell", ""))
	}
}

// retryList prints each crate when it first fails, and keeps only the names.
type retryList struct {
	out     *bufio.Writer
	asJSON  bool
	also    []watcher.Cause
	listed  map[string]struct{}
	unnamed int
	// guesses counts the crates that were only possibly hit.
	guesses int
}

// addLedger goes by blame as the probes corrected it.
func (l *retryList) addLedger(cmd *cobra.Command, cfg agent.Config) error {
	byGuess := map[bool][]watcher.Job{} // gathered first, so that a slow pipe does not keep the ledger open
	err := agent.ReadJobs(cmd.Context(), cfg, time.Time{}, func(j agent.Job) error {
		if j.Evidence = nil; l.wants(j.Job) {
			byGuess[j.PossiblyHit] = append(byGuess[j.PossiblyHit], j.Job)
		}
		return nil
	})
	for _, guess := range []bool{false, true} {
		for i := 0; i < len(byGuess[guess]) && err == nil; i++ {
			err = l.add(byGuess[guess][i], guess)
		}
	}
	return err
}

func (l *retryList) wants(job watcher.Job) bool {
	return job.Blame == watcher.BlameHost || slices.Contains(l.also, job.Cause)
}

func (l *retryList) add(job watcher.Job, guess bool) error {
	if !l.wants(job) {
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
	if guess {
		l.guesses++
	}
	if l.asJSON {
		return printJSON(l.out, struct {
			Crate       string        `json:"crate"`
			Cause       watcher.Cause `json:"cause"`
			PossiblyHit bool          `json:"possibly_hit,omitempty"`
		}{name, job.Cause, guess})
	}
	_, err := fmt.Fprintln(l.out, name)
	return err
}
