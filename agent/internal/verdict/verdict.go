// Package verdict checks what a log says against what the probes read. It does
// no I/O and reads no clock.
package verdict

import (
	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// Ruling is the probes' answer to one finding.
type Ruling struct {
	Verdict incident.Verdict
	// Resource is what was at fault, or else what the log accused.
	Resource incident.Resource
	Blame    watcher.Blame
	Severity incident.Severity
	// Reason says, in one clause, what in the readings decided it.
	Reason   string
	Readings []incident.Reading
	// Victim and LimitBytes describe a kill for memory, where known.
	Victim     string
	LimitBytes uint64
}
