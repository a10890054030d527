package watcher

import "time"

// Finding is a failed job seen in a live log.
type Finding struct {
	Job
	// ID is the same whenever the same lines are read again, so a consumer
	// that remembers IDs counts each job once.
	ID string
	// Replaces is the ID of an earlier finding, sent with candidates only,
	// that later lines have tied to this job. The two are one failure.
	Replaces string
	// At is when the failure was logged: the line's own time where it has
	// one, otherwise the time it was read.
	At time.Time
	// Killed reports that a process died of SIGKILL, or that rustwide called
	// the container out of memory, as opposed to a refused allocation.
	Killed bool
	// Guessed reports that the log gives no reason for the failure. Cause is only
	// the likely one, and means nothing unless a probe saw it at that time.
	Guessed bool
}

// Position is where a source resumes. It is opaque text that later releases
// can still read.
type Position string

// Worker is what the agent's stream shows of one worker.
type Worker struct {
	Name       string    `json:"name"` // like "worker-2"
	Crate      string    `json:"crate"`
	Toolchain  string    `json:"toolchain,omitempty"`
	Experiment string    `json:"experiment,omitempty"`
	Since      time.Time `json:"since"` // when it took the crate
}

// Gap is a spell in which a source's lines were, or may have been, lost.
type Gap struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Reason string    `json:"reason"`
}

// Update is the news from one source. A consumer that stores Findings and
// Position together neither misses nor repeats a job across a restart.
type Update struct {
	// Source is the entry of FollowOptions.Sources that this is about.
	Source   string
	Findings []Finding
	// Position is empty when it has not changed.
	Position Position
	// Workers is every worker known in an agent's stream, or nil when nothing
	// changed. After a gap or an agent restart it starts again from empty.
	Workers []Worker
	// Finished lists the crates whose worker has moved on to another.
	Finished []string
	// SandboxImage is the image that the agent last pulled or created a
	// sandbox from, or empty when nothing changed. Like Workers and Finished,
	// it comes only from an agent's stream, never from a job's log.
	SandboxImage string
	Gaps         []Gap
	// Problem says why the source cannot be read now, and is empty while it
	// can. An update is sent whenever it changes.
	Problem string
}

// FollowOptions says what Follow reads.
type FollowOptions struct {
	// Sources are files, folders, globs, "docker:NAME", "journal:UNIT" or "-".
	Sources []string
	// Positions holds the last stored position of each source. A source with
	// none starts at the end of what exists.
	Positions map[string]Position
	// DockerHost is the engine behind "docker:" sources; empty means none.
	DockerHost string
	// Workspace is the workspace's path on the host, one of the names by
	// which a log can refer to that disk.
	Workspace  string
	Signatures []Signature
}
