package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

func newDiagnose(g *globals) *cobra.Command {
	var asJSON, summaryOnly bool
	var causeNames, blameNames []string
	cmd := &cobra.Command{
		Use:   "diagnose PATH...",
		Short: "Say why jobs failed, from their logs",
		Long: `Diagnose reads job logs, an agent's stream or any fragment of build output, and
says for each job why it failed and whose fault that is. A PATH is a file, a
folder, a report's .tar.zst or .tar.gz archive, or - for standard input.`,
		Example: `  crater-sidecar diagnose log.txt
  crater-sidecar diagnose --summary all.tar.zst
  docker logs crater-agent 2>&1 | crater-sidecar diagnose --json --blame host -`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return usageError{errors.New("no log is named: give a file, a folder, an archive, or - for standard input")}
			}
			if asJSON && summaryOnly {
				return usageError{errors.New("--json prints jobs and --summary prints none: use one of them")}
			}
			causes, causeErr := parseChoices("cause", causeNames, crater.Causes())
			blames, blameErr := parseChoices("blame", blameNames, crater.Blames())
			if err := errors.Join(causeErr, blameErr); err != nil {
				return err
			}
			cfg, err := g.readerConfig(cmd)
			if err != nil {
				return err
			}
			out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
			totals := newDiagnoseTotals()
			err = logInput{paths: paths}.read(cmd, cfg, out, func(job crater.Job) error {
				totals.read++
				if len(causes) > 0 && !slices.Contains(causes, job.Cause) || len(blames) > 0 && !slices.Contains(blames, job.Blame) {
					return nil
				}
				if asJSON {
					return printJSON(out, job)
				}
				totals.add(job)
				if summaryOnly {
					return nil
				}
				return printDiagnosis(out, job)
			})
			if !asJSON && totals.read > 0 {
				totals.print(out)
			}
			if flushErr := out.Flush(); err == nil {
				return flushErr
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	cmd.Flags().BoolVar(&summaryOnly, "summary", false, "print only the totals")
	cmd.Flags().StringSliceVar(&causeNames, "cause", nil, "show only jobs with these `causes`: "+joinChoices(crater.Causes()))
	cmd.Flags().StringSliceVar(&blameNames, "blame", nil, "show only jobs blamed on these `parties`: "+joinChoices(crater.Blames()))
	return cmd
}

var doubts = map[crater.Doubt]string{crater.PrintedByCrate: "only the crate's own code says so", crater.MayBeCompiler: "a bug of the compiler's could do the same"}

func printDiagnosis(w io.Writer, job crater.Job) error {
	var b strings.Builder
	name := job.Crate
	switch {
	case len(job.Candidates) > 0:
		name = "a job that the log does not name"
	case name == "":
		name = job.Source
	}
	fmt.Fprintf(&b, "%s: %s", name, job.Cause)
	if job.Area != "" {
		fmt.Fprintf(&b, " (%s disk)", job.Area)
	}
	switch job.Cause {
	case crater.CauseNone:
		b.WriteString(" (it did not fail)")
	case crater.CauseUnknown:
		b.WriteString(" (the log shows no cause)")
	default:
		fmt.Fprintf(&b, ", blame: %s", job.Blame)
	}
	b.WriteByte('\n')

	facts := []string{job.Toolchain, job.Experiment, job.Worker}
	if job.Attempts > 1 {
		facts = append(facts, fmt.Sprintf("%d attempts", job.Attempts))
	}
	if name != job.Source {
		fmt.Fprintf(&b, "  in %s\n", job.Source)
	}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	if len(facts) > 0 {
		fmt.Fprintf(&b, "  %s\n", strings.Join(facts, ", "))
	}
	if len(job.Candidates) > 0 {
		fmt.Fprintf(&b, "  candidates: %s\n", strings.Join(job.Candidates, ", "))
	}
	if doubt := doubts[job.Doubt]; doubt != "" {
		fmt.Fprintf(&b, "  in doubt: %s\n", doubt)
	}
	for _, e := range job.Evidence {
		fmt.Fprintf(&b, "  line %d: %s\n", e.Line, e.Text)
	}
	b.WriteByte('\n')
	_, err := io.WriteString(w, b.String())
	return err
}
