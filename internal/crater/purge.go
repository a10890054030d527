package crater

import "time"

// PurgeStage is how far crater's own purge of the workspace has come.
type PurgeStage string

// The stages of a purge.
const (
	// PurgeWaiting lasts until every worker has finished its crate.
	PurgeWaiting PurgeStage = "waiting"
	// PurgeDeleting is the deletion of all caches and builds that follows.
	PurgeDeleting PurgeStage = "deleting"
	// PurgeCaches is the deletion of all caches as crater enters an experiment.
	PurgeCaches PurgeStage = "deleting-caches"
	// PurgeOver is not seen after a restart, or if the agent dies.
	PurgeOver PurgeStage = "over"
)

// Purge is one turn of crater's own purge.
type Purge struct {
	Stage PurgeStage
	// At is when it was logged.
	At time.Time
}
