package triage

import (
	"regexp"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

var (
	quotedName = regexp.MustCompile("`[^`]*(`|…$)")
	// A path of the compiler's own tells one crash from another.
	compilerPlace = regexp.MustCompile(`(?:compiler|src/tools)/[\w/.-]+\.rs:\d+`)
	numberOrPath  = regexp.MustCompile(`(^|[ (])(?:/[^ :]+|\d[\d.]*\b)`)
)

// errorOf returns a failure's error code and message, without the names and numbers
// that differ from crate to crate.
func errorOf(job crater.Job) string {
	switch {
	case job.Cause == crater.CauseTestFailure:
		return "a test failed"
	case len(job.Evidence) == 0:
		return string(job.Cause)
	}
	for _, line := range job.Evidence {
		if place := compilerPlace.FindString(line.Text); place != "" && job.Cause == crater.CauseCompilerCrash {
			return "the compiler crashed at " + place
		}
	}
	text, _, _ := strings.Cut(job.Evidence[0].Text, " due to ")
	return numberOrPath.ReplaceAllString(quotedName.ReplaceAllString(text, "`_`"), "${1}_")
}
