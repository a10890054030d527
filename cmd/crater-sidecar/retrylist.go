package main

import (
	"bufio"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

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
				err = readLogs(cmd, cfg, paths, list.out, list.add)
			} else {
				warnOfBacklog(cmd, cfg)
				var jobs []watcher.Job
				jobs, err = ledgerJobs(cmd.Context(), cfg)
				for i := 0; i < len(jobs) && err == nil; i++ {
					err = list.add(jobs[i])
				}
			}
			flushErr := list.out.Flush()
			if list.unnamed > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: %s left out: the log names no crate that a list can hold. "+
					"diagnose or incidents shows them, with any candidates.\n", english.Plural(list.unnamed, "failed job", ""))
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

// retryList prints each crate when it first fails, and keeps only the names.
type retryList struct {
	out     *bufio.Writer
	asJSON  bool
	also    []watcher.Cause
	listed  map[string]struct{}
	unnamed int
}

func (l *retryList) add(job watcher.Job) error {
	if job.Blame != watcher.BlameHost && !slices.Contains(l.also, job.Cause) {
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
	if l.asJSON {
		return printJSON(l.out, struct {
			Crate string        `json:"crate"`
			Cause watcher.Cause `json:"cause"`
		}{name, job.Cause})
	}
	_, err := fmt.Fprintln(l.out, name)
	return err
}
