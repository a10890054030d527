package judge

import (
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/effect"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
)

// ExpectFailure notes a job that the daemon is giving up and will record itself. The line that
// it is told would otherwise be taken for a second job, failed by a full disk.
func (j *Judge) ExpectFailure(now time.Time, e effect.ExpectFailure) {
	const kept = 32 // several for each worker
	j.givenUp = append(j.givenUp[max(len(j.givenUp)-kept+1, 0):], e.Sandbox)
	j.unseen.count(now, crater.Job{Crate: e.Crate}, "")
}

// isGivenUp goes by the sandbox that the line names, since a crate can print the rest.
func (j *Judge) isGivenUp(f crater.Finding) bool {
	return slices.ContainsFunc(f.Evidence, func(e crater.Evidence) bool {
		return slices.ContainsFunc(j.givenUp, func(sandbox string) bool { return strings.Contains(e.Text, crater.GivenUpLine(sandbox)) })
	})
}
