package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/drill"
	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/fullsize"
)

func newRun(started *bool) *cobra.Command {
	var (
		o                       drill.Options
		quick, asJSON, fullSize bool
		containerdStore         bool
		parallel                int
		chart                   string
		scenarios, policies     []string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Count the jobs lost under each clean-up policy",
		Long: `Runs the same seeded workload under each policy, on two small real disks with a
private Docker engine and the real cargo. docs/figures.md gives the method.

With --full-size the disks are sparse ones of a real host's size, there are eight
workers, and no clock is scaled. That drill also needs cc and nsenter.
` + fmt.Sprintf("  Scenarios: %v\n  Policies:  %v\n", fullsize.Scenarios(), fullsize.Policies()) + `
It needs root, cargo, git, dockerd, containerd, runc, the docker client, a
static busybox and mkfs.ext4. It never touches the host's own Docker.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if fullSize {
				full := fullsize.Options{Quick: quick, Seeds: 1, Parallel: parallel, ContainerdStore: containerdStore, FirstSeed: o.FirstSeed, Sidecar: o.Sidecar, Keep: o.Keep, Progress: cmd.ErrOrStderr()}
				if cmd.Flags().Changed("seeds") {
					full.Seeds = o.Seeds
				}
				if cmd.Flags().Changed("scenarios") {
					full.Scenarios = convert[fullsize.Scenario](scenarios)
				}
				if cmd.Flags().Changed("policies") {
					full.Policies = convert[fullsize.Policy](policies)
				}
				return runFullSize(cmd, full, asJSON, chart, started)
			}
			if containerdStore {
				return errors.New("--containerd-store needs --full-size")
			}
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
	flags.BoolVar(&fullSize, "full-size", false, "use disks of 375 and 30 GiB, eight workers and real clocks; one seed by default")
	flags.BoolVar(&quick, "quick", false, "one seed, the scenario in which both disks fill, and no dry-run; with --full-size, shorter and faster workloads")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one line for each scenario and policy")
	flags.IntVar(&o.Seeds, "seeds", 5, "how many workloads to run")
	flags.IntVar(&parallel, "parallel", 2, "with --full-size, how many runs go on at once")
	flags.BoolVar(&containerdStore, "containerd-store", false, "with --full-size, use the containerd image store; needs Docker 24 or later")
	flags.Uint64Var(&o.FirstSeed, "first-seed", 1, "the first workload's seed; the others count up")
	flags.StringSliceVar(&scenarios, "scenarios", convert[string](drill.Scenarios()), "scenarios to run")
	flags.StringSliceVar(&policies, "policies", convert[string](drill.Policies()), "policies to compare")
	flags.StringVar(&chart, "svg", "", "draw the first scenario into `file`, or with --full-size up to four")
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
