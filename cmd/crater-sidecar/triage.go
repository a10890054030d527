package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/triage"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// craterList is the name of crater's own list in a report.
const craterList = "retry-regressed-list.txt"

type triageFlags struct {
	asJSON, markdown bool
	join             []string
	retryFile        string
	rows             int
}

func newTriage(g *globals) *cobra.Command {
	var f triageFlags
	cmd := &cobra.Command{
		Use:   "triage PATH...",
		Short: "Say which of a report's regressions are real",
		Long: `Triage reads a crater report's archive, or the folder that it unpacks to, and judges
each crate from the logs of both toolchains and crater's category. It groups the real
regressions, and gives the crates to run again.`,
		Example: `  crater-sidecar triage regressed.tar.zst
  crater-sidecar triage --markdown --retry-list retry.txt all.tar.zst > comment.md
  crater-sidecar triage --json all.tar.zst | jq -r 'select(.outcome == "masked") | .crate'`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			switch {
			case len(paths) == 0:
				return usageError{errors.New("no report is named: give its archive, such as all.tar.zst, or a folder")}
			case f.asJSON && f.markdown:
				return usageError{errors.New("--json and --markdown are two forms of the output: use one of them")}
			case f.retryFile == "-":
				return usageError{errors.New("--retry-list needs a file, since the report goes to standard output")}
			case f.rows < 1 || f.rows > triage.MaxListed:
				return usageError{fmt.Errorf("--rows is %d: give 1 to %d, or use --json for all", f.rows, triage.MaxListed)}
			}
			return f.run(cmd, g, paths)
		},
	}
	jsonFlag(cmd, &f.asJSON)
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print a comment for a pull request")
	cmd.Flags().StringVar(&f.retryFile, "retry-list", "", "write the crates to run again to `file`")
	cmd.Flags().StringArrayVar(&f.join, "join", nil, "add the crates in `file`, such as crater's "+craterList+", to that list (repeatable)")
	cmd.Flags().IntVar(&f.rows, "rows", 20, "the most rows in a table")
	return cmd
}

func (f triageFlags) run(cmd *cobra.Command, g *globals, paths []string) error {
	cfg, err := g.readerConfig(cmd)
	if err != nil {
		return err
	}
	summary := triage.NewSummary()
	if err := f.joinLists(summary, paths); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Dir(f.retryFile)); err != nil { // now, and not after minutes of reading
		return fmt.Errorf("--retry-list: %w", err)
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	pairs := triage.NewPairer(func(r triage.Result) error {
		if summary.Add(r); f.asJSON {
			return printJSON(out, r)
		}
		return nil
	})
	incomplete := false
	readErr := readLogsNoting(cmd, cfg, paths, out, pairs.Add, func(p watcher.Problem) {
		if p.Incomplete {
			incomplete = true
			pairs.CutOff(p.Source)
		}
	})
	err = errors.Join(pairs.Close(), readErr)
	if summary.Crates == 0 {
		return cmp.Or(err, errors.New("no log is at a path like regressed/reg/NAME/VERSION/TOOLCHAIN.txt: give a report's archive or folder, or use diagnose for single logs"))
	}
	if pairs.Repeats > 0 && len(pairs.Experiments) > 1 {
		return fmt.Errorf("some crates are in two experiments, %s and %s: give one report at a time", pairs.Experiments[0], pairs.Experiments[1])
	}
	warnOfOddLogs(cmd.ErrOrStderr(), pairs)
	list := summary.RetryList()
	if f.retryFile != "" {
		err = errors.Join(err, os.WriteFile(f.retryFile, []byte(strings.Join(append(list, ""), "\n")), 0o644))
	}
	if !f.asJSON {
		report := triageReport{Summary: summary, pairs: pairs, retry: list, retryFile: f.retryFile, rows: f.rows, incomplete: incomplete || cmd.Context().Err() != nil}
		if f.markdown {
			report.print(markdownPage{out})
		} else {
			report.print(terminalPage{out})
		}
	}
	return cmp.Or(out.Flush(), err)
}

func warnOfOddLogs(w io.Writer, pairs *triage.Pairer) {
	if pairs.Repeats > 0 {
		fmt.Fprintf(w, "crater-sidecar: %s read twice, and counted once\n", english.Plural(pairs.Repeats, "log was", "logs were"))
	}
	if pairs.Strays > 0 {
		fmt.Fprintf(w, "crater-sidecar: %s left out, not being at a path like regressed/reg/NAME/VERSION/TOOLCHAIN.txt\n", english.Plural(pairs.Strays, "log was", "logs were"))
	}
	if names := pairs.Experiments; len(names) > 1 {
		fmt.Fprintf(w, "crater-sidecar: the logs are of several experiments, such as %s and %s; the line for the bot is for the first\n", names[0], names[1])
	}
}

// joinLists also takes crater's list from the top of a report's folder.
func (f triageFlags) joinLists(summary *triage.Summary, paths []string) error {
	lists := slices.Clone(f.join)
	for _, path := range paths {
		if _, err := os.Stat(filepath.Join(path, craterList)); err == nil {
			lists = append(lists, filepath.Join(path, craterList))
		}
	}
	for _, path := range lists {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		err = summary.ReadRetryList(file)
		file.Close()
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}
