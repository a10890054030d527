package main

import (
	"fmt"
	"os"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"
)

func newConfig(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Print the effective settings, secrets hidden",
		Long:  "Check the configuration and print it as the daemon would use it, with the\ndefaults, the environment and the flags merged in.",
		Example: `  crater-sidecar config
  crater-sidecar config --config new.toml --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.config(cmd)
			if err != nil {
				return err
			}
			// Only a warning: the service may have rights and credentials that this lacks. A
			// reload by systemd never sees them, and leaves that check to the daemon.
			if err := cfg.CheckSecrets(); err != nil && os.Getenv("MAINPID") == "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: warning: the daemon will not start unless it can read this: %v\n", err)
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), cfg.Redacted())
			}
			return toml.NewEncoder(cmd.OutOrStdout()).Encode(cfg.Redacted())
		},
	}
	g.daemonFlags(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}
