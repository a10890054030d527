package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// These are set by the linker; see the Makefile.
var (
	release = "0.3.0-dev"
	commit  string
)

// pseudoVersion matches the version that Go gives a commit with no tag.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

// stampedCommit returns the commit that a plain `go build` or `go install` records, or "". A module
// that was installed by its address has only a version, which is a tag or ends in a commit.
func stampedCommit(info *debug.BuildInfo) string {
	values := map[string]string{}
	for _, s := range info.Settings {
		values[s.Key] = s.Value
	}
	switch m := pseudoVersion.FindStringSubmatch(info.Main.Version); {
	case values["vcs.modified"] == "true":
		return values["vcs.revision"] + "-dirty"
	case values["vcs.revision"] != "" || info.Main.Version == "(devel)":
		return values["vcs.revision"]
	case m != nil:
		return m[1]
	}
	return info.Main.Version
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
				stamped = stampedCommit(info)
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
