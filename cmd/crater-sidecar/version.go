package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// These are set by the linker; see the Makefile.
var (
	release = "0.3.0-dev"
	commit  string
)

// stampedCommit returns the commit that a plain `go build` records, or "".
func stampedCommit(settings []debug.BuildSetting) string {
	values := map[string]string{}
	for _, s := range settings {
		values[s.Key] = s.Value
	}
	if values["vcs.modified"] == "true" {
		return values["vcs.revision"] + "-dirty"
	}
	return values["vcs.revision"]
}

func newVersion() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version and its commit",
		Example: "  crater-sidecar version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stamped := ""
			if info, ok := debug.ReadBuildInfo(); ok {
				stamped = stampedCommit(info.Settings)
			}
			build := struct {
				Version  string `json:"version"`
				Commit   string `json:"commit"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{release, cmp.Or(commit, stamped, "unknown"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), build)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "crater-sidecar %s (%s, %s), commit %s\n", build.Version, build.Go, build.Platform, build.Commit)
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
