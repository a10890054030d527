package docker

import (
	"fmt"
	"time"
)

// Policy says which images may be removed.
type Policy string

// The policies.
const (
	// CraterImages are superseded sandbox and agent images, and dangling ones.
	CraterImages Policy = "crater"
	// UnusedImages are all that nothing needs, and the build cache.
	UnusedImages Policy = "unused"
)

// Validate says how to fix a name that is not a policy.
func (p Policy) Validate() error {
	if p != CraterImages && p != UnusedImages {
		return fmt.Errorf(`%q is not an image policy: write "crater" or "unused"`, string(p))
	}
	return nil
}

// Options says what is crater's, and what may go.
type Options struct {
	// Workspace is the workspace's path on the host.
	Workspace string
	// Agent is the name of the agent's container.
	Agent  string
	Images Policy
	// Keep and SandboxImages are patterns of image names, in which * stands for
	// any text. One without a tag covers all tags. Keep also takes image IDs.
	Keep, SandboxImages []string
	// MinAge protects what arrived or was used more recently, in any pass.
	MinAge time.Duration
	// TrimLogs allows emptying a log that is over LogLimit or 5% of its disk.
	TrimLogs bool
	LogLimit uint64
	// TailDir receives the end of each trimmed log; empty means nowhere.
	TailDir string
}
