package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

var gradeColours = map[agent.Grade]text.Color{agent.GradeOK: text.FgGreen, agent.GradeWarning: text.FgYellow, agent.GradeFault: text.FgRed}

func newDoctor(g *globals) *cobra.Command {
	var asJSON, testAlert bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, before or after install",
		Long:  "Check the configuration, paths, rights, sockets, marks and receivers, and give the\nfix for each finding. It runs one trial job, changes nothing else, and exits 1 if it finds a fault.",
		Example: `  sudo crater-sidecar doctor
  sudo crater-sidecar doctor --test-alert`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer endOnHangup(cmd)()
			checks := []agent.Check{{Name: "configuration", Grade: agent.GradeOK, Detail: "valid"}}
			cfg, err := g.strictConfig(cmd)
			if _, wrong := errors.AsType[usageError](err); wrong {
				return err
			}
			_, usable := errors.AsType[config.ReportingError](err)
			if err != nil {
				checks[0] = agent.Check{Name: "configuration", Grade: agent.GradeFault, Detail: err.Error(), Fix: "Correct the file."}
			}
			if err != nil && !usable {
				checks[0].Fix += " Nothing else was checked."
			} else if more, err := agent.Doctor(cmd.Context(), cfg, testAlert); err != nil {
				return err
			} else {
				checks = append(checks, more...)
			}
			return printChecks(cmd, checks, asJSON)
		},
	}
	cmd.Flags().BoolVar(&testAlert, "test-alert", false, "send a test alert to each receiver, and a test record to the archive")
	g.daemonFlags(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printChecks(cmd *cobra.Command, checks []agent.Check, asJSON bool) error {
	out, faults := cmd.OutOrStdout(), 0
	paint := painterFor(out)
	for _, c := range checks {
		if c.Grade == agent.GradeFault {
			faults++
		}
		if asJSON {
			if err := printJSON(out, c); err != nil {
				return err
			}
			continue
		}
		fmt.Fprintf(out, "%s %-16s%s\n", paint(gradeColours[c.Grade], fmt.Sprintf("%-8s", c.Grade)), c.Name, plaintext.Line(c.Detail))
		if c.Fix != "" {
			fmt.Fprintf(out, "%25sFix: %s\n", "", plaintext.Line(c.Fix))
		}
	}
	if faults > 0 {
		return fmt.Errorf("found %s", english.Plural(faults, "fault", ""))
	}
	return nil
}
