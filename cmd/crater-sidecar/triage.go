package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/internal/triage"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

type triageFlags struct {
	asJSON, markdown     bool
	join                 []string
	retryFile, from, url string
	rows                 int
}

func newTriage(g *globals) *cobra.Command {
	var f triageFlags
	cmd := &cobra.Command{
		Use:   "triage REPORT...",
		Short: "Say which of a report's regressions are real",
		Long: `Triage judges each crate of a crater report from the logs of both toolchains and
what crater recorded. It gives the crates to run again, and the text of an issue
for each cause. A REPORT is an address, a folder or an archive. Give a run and
then its re-runs, to learn what failed every time.`,
		Example: `  crater-sidecar triage https://crater-reports.s3.amazonaws.com/pr-137045/
  crater-sidecar triage --markdown pr-137045/ pr-137045-retry/ > issues.md
  crater-sidecar triage --json all.tar.zst | jq -r 'select(.outcome == "masked") | .crate'`,
		RunE: func(cmd *cobra.Command, places []string) error {
			switch {
			case len(places) == 0:
				return usageError{errors.New("no report is named: give its address, its folder, or an archive such as all.tar.zst")}
			case f.asJSON && f.markdown:
				return errTwoForms
			case f.retryFile == "-":
				return usageError{errors.New("--retry-list needs a file, since the report goes to standard output")}
			case f.rows < 1 || f.rows > triage.MaxListed:
				return usageError{fmt.Errorf("--rows is %d: give 1 to %d, or use --json for all", f.rows, triage.MaxListed)}
			}
			if err := refuseEmpty(cmd, "from"); err != nil {
				return err
			}
			return f.run(cmd, g, places)
		},
	}
	jsonFlag(cmd, &f.asJSON)
	cmd.Flags().BoolVar(&f.markdown, "markdown", false, "print Markdown, for a comment or an issue")
	cmd.Flags().StringVar(&f.retryFile, "retry-list", "", "write the crates to run again to `file`")
	cmd.Flags().StringArrayVar(&f.join, "join", nil, "add the crates in `file`, such as crater's "+triage.CraterList+", to that list (repeatable)")
	cmd.Flags().StringVar(&f.from, "from", "", "use the fleet's archive at this `URL` or folder as evidence")
	cmd.Flags().StringVar(&f.url, "url", "", "the `address` at which the first report is published, for links to its logs")
	cmd.Flags().IntVar(&f.rows, "rows", 20, "the most causes, and the most rows in a table")
	return cmd
}

func (f triageFlags) run(cmd *cobra.Command, g *globals, places []string) error {
	cfg, err := g.readerConfig(cmd)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Dir(f.retryFile)); err != nil { // now, and not after minutes of reading
		return fmt.Errorf("--retry-list: %w", err)
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	t := triage.New(func(r triage.Result) error {
		if f.asJSON {
			return printJSON(out, r)
		}
		return nil
	})
	if err := f.joinLists(t); err != nil {
		return err
	}
	reports, err := f.openReports(cmd.Context(), places)
	if err != nil {
		return err
	}
	fleetErr := f.readFleet(cmd, cfg, reports, t)
	if fleetErr != nil && !errors.Is(fleetErr, errSkipped) {
		return fleetErr
	}
	var readErr error
	for i := 0; i < len(reports) && cmd.Context().Err() == nil; i++ {
		readErr = cmp.Or(readErr, readReport(cmd, cfg, reports[i], t, out))
	}
	err = errors.Join(t.Close(), readErr, fleetErr)
	if !t.HasLogs() {
		return cmp.Or(err, errors.New("no log is at a path like regressed/reg/NAME/VERSION/TOOLCHAIN.txt: give a report's archive or folder, or use diagnose for single logs"))
	}
	warnOfOddLogs(cmd, t)
	if f.retryFile != "" {
		err = errors.Join(err, os.WriteFile(f.retryFile, []byte(strings.Join(append(t.RetryList(), ""), "\n")), 0o644))
	}
	if !f.asJSON {
		t.Print(page.New(out, f.markdown), triage.PrintOptions{Rows: f.rows, ListWritten: f.retryFile != "", Incomplete: readErr != nil})
	}
	return cmp.Or(out.Flush(), err)
}

// openReports puts them in the order of their experiments, if each says when that began.
func (f triageFlags) openReports(ctx context.Context, places []string) (reports []*triage.Report, err error) {
	for i, place := range places {
		address := ""
		if i == 0 {
			address = f.url
		}
		r, err := triage.Open(ctx, place, address)
		if err != nil {
			return nil, errors.New(plaintext.Line(err.Error()))
		}
		reports = append(reports, r)
	}
	if !slices.ContainsFunc(reports, func(r *triage.Report) bool { return r.CreatedAt().IsZero() }) {
		slices.SortStableFunc(reports, func(a, b *triage.Report) int { return a.CreatedAt().Compare(b.CreatedAt()) })
	}
	return reports, nil
}

// readFleet keeps only the reports' experiments, if all are known.
func (f triageFlags) readFleet(cmd *cobra.Command, cfg config.Config, reports []*triage.Report, t *triage.Triage) error {
	if f.from == "" {
		return nil
	}
	return readArchive(cmd, cfg, f.from, incident.Filter{}, func(h archive.Host) error {
		for _, in := range h.Incidents {
			if slices.ContainsFunc(reports, func(r *triage.Report) bool { return incident.Filter{Experiment: r.Experiment()}.Matches(in) }) {
				t.AddIncident(in)
			}
		}
		return nil
	})
}

func readReport(cmd *cobra.Command, cfg config.Config, r *triage.Report, t *triage.Triage, out *bufio.Writer) error {
	t.Begin(r)
	in := logInput{paths: r.Paths, skim: func() watcher.Skimmer { return t.NewSkimmer() }, note: func(p watcher.Problem) {
		if p.Incomplete {
			t.CutOff(p.Source)
		}
	}}
	if r.Remote && !r.HasResults() {
		warn(cmd, "the server gives no results.json, so what crater recorded is not known")
	}
	if r.Remote {
		name, body, size, err := r.Download(cmd.Context())
		if err != nil {
			return err
		}
		defer body.Close()
		in.paths, in.stream, in.streamSize = []string{name}, body, size
	}
	return in.read(cmd, cfg, out, t.Add)
}

func warnOfOddLogs(cmd *cobra.Command, t *triage.Triage) {
	repeats, strays := t.OddLogs()
	if repeats > 0 {
		warn(cmd, "%s read twice, and counted once", english.Plural(repeats, "log was", "logs were"))
	}
	if strays > 0 {
		warn(cmd, "%s left out: a report has its logs at paths like regressed/reg/NAME/VERSION/TOOLCHAIN.txt", english.Plural(strays, "log was", "logs were"))
	}
}

func (f triageFlags) joinLists(t *triage.Triage) error {
	for _, path := range f.join {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		names, err := triage.ReadRetryList(file)
		file.Close()
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, name := range names {
			t.AddRetry(name)
		}
	}
	return nil
}
