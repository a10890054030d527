package classify

// This file tells the lines of the git program, which the agent runs outside the sandbox.

import (
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/phrase"
)

// noFolder ends a checkout at once.
const noFolder = "fatal: cannot create directory at "

// checkoutFailures is what git says of a file, a link or a folder that it cannot write.
var checkoutFailures = []string{"error: unable to write file ", "error: unable to create file ", "error: unable to create symlink ", noFolder}

func hasCheckoutFailure(text string) bool {
	return slices.ContainsFunc(checkoutFailures, func(failure string) bool { return strings.Contains(text, failure) })
}

// FailsCheckout reports that the disk refused a file of a checkout.
func (line *Line) FailsCheckout() bool {
	if cause, _ := line.Cause(); cause != crater.CauseDiskFull || line.Voice != logline.Stderr {
		return false
	}
	// Git's progress has no newline, so an error may follow it. Cargo indents what a build script prints.
	return slices.ContainsFunc(checkoutFailures, func(failure string) bool { return logline.HasPrefix(line.Text, failure) }) ||
		logline.HasPrefix(line.Text, "Updating files: ") && hasCheckoutFailure(string(line.Text))
}

// EndsCheckout reports git's last error for a checkout in which some file failed.
func (line *Line) EndsCheckout() bool {
	return line.EndsCheckoutWithoutReason() || logline.HasPrefix(line.Text, noFolder)
}

// EndsCheckoutWithoutReason reports a last error whose reason is in earlier lines.
func (line *Line) EndsCheckoutWithoutReason() bool {
	return logline.HasPrefix(line.Text, "fatal: unable to checkout working tree")
}

// FromCheckout reports a checkout in which some file failed.
func (e Explanation) FromCheckout() bool {
	return slices.ContainsFunc(e.Evidence, func(line crater.Evidence) bool { return hasCheckoutFailure(line.Text) })
}

// FromGit reports any failed write of git's.
func (e Explanation) FromGit() bool {
	return e.FromCheckout() || slices.ContainsFunc(e.Evidence, func(line crater.Evidence) bool {
		return phrase.ContainsAnyFold([]byte(line.Text), gitWriteFailures)
	})
}
