// Command crater-sidecar keeps a full disk on a crater host from failing every
// later job.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(execute()) }

// execute returns 0 when the command did its work, 1 when it could not, and 2
// for a wrong call.
func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	root := newRoot()
	// Whatever fails before a command's own work begins is a wrong call.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "crater-sidecar: %v\n", err)
	if _, wrong := errors.AsType[usageError](err); wrong || !started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// spareMemory trades a little time for memory, which is what a crater host lacks.
func spareMemory() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// usageError marks a wrong call that a command found out about itself.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// endOnHangup has a command remove its trial job when its terminal goes away.
func endOnHangup(cmd *cobra.Command) (stop func()) {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
	cmd.SetContext(ctx)
	return stop
}
