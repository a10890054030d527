package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

// release is set by the linker; see the Makefile.
var release = "0.2.0-dev"

func newVersion() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  crater-sidecar version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{release, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), build)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "crater-sidecar %s (%s, %s)\n", build.Version, build.Go, build.Platform)
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
