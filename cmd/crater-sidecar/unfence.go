package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/agent"
)

func newUnfence(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "unfence",
		Short: "Start the agent again after a fence",
		Long: `Check that new jobs can run on this host, then bring the agent back: resume it if it
is suspended, start its container if that is still there, or else restart the
systemd unit named by fence.unit. The daemon lifts the fence when it sees the agent.`,
		Example: "  sudo crater-sidecar unfence",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer endOnHangup(cmd)()
			cfg, err := g.config(cmd)
			if err != nil {
				return err
			}
			done, err := agent.Unfence(cmd.Context(), cfg)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), done)
			}
			return err
		},
	}
}
