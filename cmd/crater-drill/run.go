package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/drill"
)

func newRun(started *bool) *cobra.Command {
	var (
		o             drill.Options
		quick, asJSON bool
		chart         string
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
				o.Scenarios = []string{drill.BothDisks}
			}
			if err := o.Validate(); err != nil {
				return err
			}
			*started = true
			if slices.Contains(o.Policies, drill.Sidecar) {
				if o.Sidecar, err = findSidecar(o.Sidecar); err != nil {
					return err
				}
			}
			o.Progress = cmd.ErrOrStderr()
			runs, err := drill.Do(cmd.Context(), o)
			if err != nil {
				return err
			}
			write := drill.WriteTable
			if asJSON {
				write = drill.WriteJSON
			}
			if err := write(cmd.OutOrStdout(), drill.Sum(runs)); err != nil || chart == "" {
				return err
			}
			return os.WriteFile(chart, drill.Chart(runs), 0o644)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&quick, "quick", false, "one seed, and only the scenario in which both disks fill")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one line for each scenario and policy")
	flags.IntVar(&o.Seeds, "seeds", 5, "how many workloads to run")
	flags.Uint64Var(&o.FirstSeed, "first-seed", 1, "the first workload's seed; the others count up")
	flags.StringSliceVar(&o.Scenarios, "scenarios", drill.Scenarios(), "scenarios to run")
	flags.StringSliceVar(&o.Policies, "policies", drill.Policies(), "policies to compare")
	flags.StringVar(&chart, "svg", "", "draw the first seed and scenario into `file`")
	flags.StringVar(&o.Keep, "keep", "", "save each run's failed jobs, agent's stream, daemon's output and incidents in `folder`")
	sidecarFlag(cmd, &o.Sidecar)
	return cmd
}
