package classify

// This file tells the lines of the git program, which the agent runs outside the sandbox.

import (
	"slices"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// checkoutFailures lists what git says of one file, before it goes on to the next.
var checkoutFailures = []string{"error: unable to write file ", "error: unable to create file "}

// FailsCheckout reports that the disk refused a file of a checkout.
func (line *Line) FailsCheckout() bool {
	cause, _ := line.Cause()
	return cause == crater.CauseDiskFull && line.Voice == logline.Stderr && phrase.ContainsAnyFold(line.Text, checkoutFailures)
}

// EndsCheckout reports git's last error for a checkout in which some file failed.
func (line *Line) EndsCheckout() bool {
	return logline.HasPrefix(line.Text, "fatal: unable to checkout working tree")
}

// FromCheckout reports a checkout in which some file failed.
func (e Explanation) FromCheckout() bool { return e.quotes(checkoutFailures) }

// FromGit reports any failed write of git's.
func (e Explanation) FromGit() bool { return e.quotes(gitWriteFailures) || e.FromCheckout() }

func (e Explanation) quotes(phrases []string) bool {
	return slices.ContainsFunc(e.Evidence, func(line crater.Evidence) bool { return phrase.ContainsAnyFold([]byte(line.Text), phrases) })
}
