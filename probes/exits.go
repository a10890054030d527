package probes

import (
	"slices"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// Exit is how a sandbox's commands have ended, by Docker's events.
type Exit struct {
	// Container is a short ID, and Worker like "worker-2-tc1".
	Container, Worker string
	Created           time.Time
	// At is when a command failed, or else when the latest ended.
	At     time.Time
	Failed bool
	// Killed reports that the command which failed died of SIGKILL, as at crater's time-out.
	Killed bool
	// Over reports that the sandbox has stopped too.
	Over bool
}

// Exits returns those of the workspace's sandboxes, oldest first, as far back as History.
func (k *Kills) Exits() (exits []Exit) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, box := range k.sandboxes {
		if time.Since(box.exit.At) <= History {
			exits = append(exits, box.exit)
		}
	}
	slices.SortFunc(exits, func(a, b Exit) int { return a.At.Compare(b.At) })
	return exits
}

func (k *Kills) addExit(e engine.Event) {
	k.mu.Lock()
	defer k.mu.Unlock()
	box := k.sandboxes[e.ID]
	if box == nil {
		return
	}
	exit, isExec := &box.exit, e.Kind == engine.ExecDied
	exit.Container, exit.Worker, exit.Created, exit.Over = engine.ShortID(e.ID), string(box.slot), box.created, exit.Over || !isExec
	// A sandbox that runs its commands by exec is always killed in the end. Cargo never
	// exits with 1, which is how rustwide's looks at a sandbox's memory fail.
	if !exit.Failed && (isExec || !box.execs) {
		exit.At, exit.Failed, exit.Killed = e.At, e.ExitCode > 1, e.ExitCode == 128+int(syscall.SIGKILL)
	}
	box.execs = box.execs || isExec
}
