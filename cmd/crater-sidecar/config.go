package main

import (
	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"
)

func newConfig(g *globals) *cobra.Command {
	var asJSON, lenient bool
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Print the effective settings, secrets hidden",
		Long:  "Check the configuration and print it as the daemon would use it, with the\ndefaults, the environment and the flags merged in.",
		Example: `  crater-sidecar config
  crater-sidecar config --config new.toml --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			load := g.strictConfig
			if lenient {
				load = g.config
			}
			cfg, err := load(cmd)
			if err != nil {
				return err
			}
			// Only a warning: the service may have rights and credentials that this lacks.
			if err := cfg.CheckSecrets(); err != nil && !lenient {
				warn(cmd, "warning: nothing is sent there until the daemon can read this: %v", err)
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), cfg.Redacted())
			}
			return toml.NewEncoder(cmd.OutOrStdout()).Encode(cfg.Redacted())
		},
	}
	g.daemonFlags(cmd)
	cmd.Flags().BoolVar(&lenient, "lenient", false, "pass what the daemon would run with: a bad receiver or archive only gets a complaint")
	jsonFlag(cmd, &asJSON)
	return cmd
}
