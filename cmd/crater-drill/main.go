// Command crater-drill shows crater-sidecar at work, and measures it against
// what operators have today, on a crater host that it builds for itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
)

func main() { os.Exit(execute(os.Args[1:])) }

// execute returns 0 when the command did its work, whatever it measured; 1 when
// it could not; and 2 for a wrong call.
func execute(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once. The rig still cleans up.
	context.AfterFunc(ctx, stop)

	started := false
	root := &cobra.Command{
		Use:               "crater-drill",
		Short:             "Run crater-sidecar on a private crater host",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(newDemo(&started), newRun(&started))
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	fmt.Fprintf(os.Stderr, "crater-drill: %v\n", err)
	if !started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

func sidecarFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "sidecar", "", "the daemon's `binary` (default: build it from this checkout)")
}

// findSidecar resolves the --sidecar flag.
func findSidecar(path string) (string, error) {
	if path == "" {
		return rig.BuildSidecar()
	}
	path, err := exec.LookPath(path)
	if err != nil {
		return "", fmt.Errorf("--sidecar: %w", err)
	}
	return filepath.Abs(path)
}
