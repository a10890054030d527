package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/cmd/crater-drill/internal/fullsize"
)

// runFullSize is `run --full-size`.
func runFullSize(cmd *cobra.Command, o fullsize.Options, asJSON bool, chart string, started *bool) (err error) {
	if err := o.Validate(); err != nil {
		return err
	}
	*started = true
	if err := errors.Join(o.Need(), checkOutputs(chart, o.Keep)); err != nil {
		return err
	}
	if o.NeedsDaemon() {
		if o.Sidecar, err = findSidecar(o.Sidecar); err != nil {
			return err
		}
	}
	rows, err := fullsize.Do(cmd.Context(), o)
	if len(rows) == 0 {
		return err
	}
	write := fullsize.WriteTable
	if asJSON {
		write = fullsize.WriteJSON
	}
	if chart != "" && err == nil {
		err = os.WriteFile(chart, fullsize.Chart(rows), 0o644)
	}
	return errors.Join(err, write(cmd.OutOrStdout(), rows))
}
