package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
	"github.com/crater-sidecar/crater-sidecar/internal/describe"
)

func newRelease(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Give back the reserve files",
		Long: `Delete the reserve file of each disk. The package does this when it is removed.
A running daemon makes them again.`,
		Example: "  systemctl stop crater-sidecar && crater-sidecar release",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.config(cmd)
			if err != nil {
				return err
			}
			actions, err := agent.ReleaseReserves(cmd.Context(), cfg)
			for _, a := range actions {
				if asJSON {
					err = errors.Join(err, printJSON(cmd.OutOrStdout(), a))
				} else {
					fmt.Fprintln(cmd.OutOrStdout(), describe.Action(a))
				}
			}
			if len(actions) == 0 && err == nil && !asJSON {
				fmt.Fprintln(cmd.OutOrStdout(), "There is no reserve to give back.")
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
