package main

import (
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/demo"
)

func newDemo(started *bool) *cobra.Command {
	var sidecar string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Fill a scratch disk, and watch the daemon rescue it",
		Long: `Jobs fill a scratch workspace until one fails. The real daemon then judges the
failure, prunes and alerts, and the same job passes.

It uses a real small disk and the real cargo where it can, and says what stands
in for them where it cannot.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			*started = true
			binary, err := findSidecar(sidecar)
			if err != nil {
				return err
			}
			return demo.Run(cmd.Context(), binary, cmd.OutOrStdout())
		},
	}
	sidecarFlag(cmd, &sidecar)
	return cmd
}
