package watcher

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// Position is where a source resumes. It is opaque text that later releases
// can still read. One that is damaged, or from a later release, gives a Gap.
type Position string

// CursorIn returns where p resumes in the file of a container's log: at the zero Cursor if it
// has yet to start on that container. It reports false if p does not resume from the file.
func (p Position) CursorIn(container string) (jsonlog.Cursor, bool) {
	stored, err := position.Decode([]byte(p))
	switch {
	case err != nil:
		return jsonlog.Cursor{}, false
	case stored.Source.Container != container:
		return jsonlog.Cursor{}, true
	case stored.Source.Entry == nil:
		return jsonlog.Cursor{}, stored.Source.Streams == [2]position.Stream{}
	}
	return jsonlog.Cursor(*stored.Source.Entry), true
}

// Gap is a period in which a source's lines were, or may have been, lost.
type Gap struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Reason string    `json:"reason"`
}

// Update is what is new in one source. A consumer that stores Findings and
// Position together neither misses nor repeats a job across a restart.
type Update struct {
	// Source is the entry of FollowOptions.Sources that this is about.
	Source   string
	Findings []crater.Finding
	Failures []crater.Failure
	// Begun has an entry for each job that has begun: its experiment, or nothing if the log does not say.
	Begun []string
	// Position is empty when it has not changed.
	Position Position
	// Workers is every worker known in an agent's stream, or nil when nothing
	// changed. After a gap or an agent restart it starts again from empty.
	Workers []crater.Worker
	// Finished lists the crates whose worker has moved on to another.
	Finished []string
	// SandboxImage is the image that the agent last pulled or created a
	// sandbox from, or empty when nothing changed. Like Workers and Finished,
	// it comes only from an agent's stream, never from a job's log.
	SandboxImage string
	// Purges lists the turns of crater's purge, in order, from the agent's own lines.
	Purges []crater.Purge
	Misses []crater.Miss
	Gaps   []Gap
	// Problem says why the source cannot be read now, and is empty while it
	// can. An update is sent whenever it changes.
	Problem string
	// Unread reports that the source holds lines, or may, that have not been read. An
	// update is sent whenever it changes.
	Unread bool
}

// SourceStatus is the health of one followed log.
type SourceStatus struct {
	Source  string `json:"source"`
	Problem string `json:"problem,omitempty"`
	// Gaps counts the periods in which lines may have been lost.
	Gaps int `json:"gaps"`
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
	Signatures []crater.Signature
}
