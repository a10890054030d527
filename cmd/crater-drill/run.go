package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/drill"
)

func newRun(started *bool) *cobra.Command {
	var (
		o                   drill.Options
		quick, asJSON       bool
		chart               string
		scenarios, policies []string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Count the jobs lost under each clean-up policy",
		Long: `Runs the same seeded workload under each policy, on two small real disks with a
private Docker engine and the real cargo. docs/drill.md gives the method.

It needs root, cargo, git, dockerd, containerd, runc, the docker client, a
static busybox and mkfs.ext4. It never touches the host's own Docker.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if quick && !cmd.Flags().Changed("seeds") {
				o.Seeds = 1
			}
			if quick && !cmd.Flags().Changed("scenarios") {
				scenarios = []string{string(drill.BothDisks)}
			}
			if quick && !cmd.Flags().Changed("policies") {
				policies = convert[string](drill.Rivals())
			}
			o.Scenarios, o.Policies, o.Progress = convert[drill.Scenario](scenarios), convert[drill.Policy](policies), cmd.ErrOrStderr()
			if err := o.Validate(); err != nil {
				return err
			}
			*started = true
			if err := drill.Need(); err != nil {
				return err
			}
			if err := checkOutputs(chart, o.Keep); err != nil {
				return err
			}
			if o.NeedsDaemon() {
				if o.Sidecar, err = findSidecar(o.Sidecar); err != nil {
					return err
				}
			}
			runs, err := drill.Do(cmd.Context(), o)
			if len(runs) == 0 {
				return err
			}
			write := drill.WriteTable
			if asJSON {
				write = drill.WriteJSON
			}
			if err := errors.Join(err, write(cmd.OutOrStdout(), drill.Sum(runs))); err != nil || chart == "" {
				return err
			}
			return os.WriteFile(chart, drill.Chart(runs), 0o644)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&quick, "quick", false, "one seed, the scenario in which both disks fill, and no dry-run")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one line for each scenario and policy")
	flags.IntVar(&o.Seeds, "seeds", 5, "how many workloads to run")
	flags.Uint64Var(&o.FirstSeed, "first-seed", 1, "the first workload's seed; the others count up")
	flags.StringSliceVar(&scenarios, "scenarios", convert[string](drill.Scenarios()), "scenarios to run")
	flags.StringSliceVar(&policies, "policies", convert[string](drill.Policies()), "policies to compare")
	flags.StringVar(&chart, "svg", "", "draw the first scenario into `file`")
	flags.StringVar(&o.Keep, "keep", "", "save each run's failed jobs, agent's stream, daemon's output and incidents in `folder`")
	sidecarFlag(cmd, &o.Sidecar)
	return cmd
}

func convert[To, From ~string](names []From) (converted []To) {
	for _, name := range names {
		converted = append(converted, To(name))
	}
	return converted
}

// checkOutputs fails now rather than after the drill. It leaves an old chart as it is.
func checkOutputs(chart, keep string) error {
	if keep != "" {
		if err := os.MkdirAll(keep, 0o755); err != nil {
			return fmt.Errorf("--keep: %w", err)
		}
	}
	if chart == "" {
		return nil
	}
	f, err := os.OpenFile(chart, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return fmt.Errorf("--svg: %w", err)
	}
	return f.Close()
}
