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
		asJSON              bool
		chart               string
		scenarios, policies []string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Count the jobs lost under each clean-up policy",
		Long: `Runs the same seeded workload under each policy, on sparse disks of a real host's
size, with eight workers, a private Docker engine and the real cargo. No clock is
scaled. docs/figures.md gives the method.

` + fmt.Sprintf("  Scenarios: %v\n  Policies:  %v\n", drill.Scenarios(), drill.Policies()) + `
It needs root, cargo, rustup, cc, git, dockerd, containerd, runc, the docker client,
a static busybox, nsenter and mkfs.ext4. It never touches the host's own Docker.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Scenarios, o.Policies, o.Progress = convert[drill.Scenario](scenarios), convert[drill.Policy](policies), cmd.ErrOrStderr()
			if err := o.Validate(); err != nil {
				return err
			}
			*started = true
			if err := errors.Join(o.Need(), checkOutputs(chart, o.Keep)); err != nil {
				return err
			}
			if o.NeedsDaemon() {
				if o.Sidecar, err = findSidecar(o.Sidecar); err != nil {
					return err
				}
			}
			rows, err := drill.Do(cmd.Context(), o)
			if len(rows) == 0 {
				return err
			}
			write := drill.WriteTable
			if asJSON {
				write = drill.WriteJSON
			}
			if chart != "" && err == nil {
				err = os.WriteFile(chart, drill.Chart(rows), 0o644)
			}
			return errors.Join(err, write(cmd.OutOrStdout(), rows))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.Quick, "quick", false, "run shorter and faster forms of some scenarios")
	flags.BoolVar(&asJSON, "json", false, "print JSON, one line for each scenario and policy")
	flags.IntVar(&o.Seeds, "seeds", 1, "how many workloads to run")
	flags.IntVar(&o.Parallel, "parallel", 2, "how many runs go on at once")
	flags.BoolVar(&o.ContainerdStore, "containerd-store", false, "use the containerd image store; needs Docker 24 or later")
	flags.Uint64Var(&o.FirstSeed, "first-seed", 1, "the first workload's seed; the others count up")
	flags.StringSliceVar(&scenarios, "scenarios", nil, "scenarios to run (default: all)")
	flags.StringSliceVar(&policies, "policies", nil, "policies to compare (default: those that each scenario is for)")
	flags.StringVar(&chart, "svg", "", "draw up to four scenarios into `file`")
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
