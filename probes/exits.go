package probes

import (
	"slices"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Exit is how a sandbox's commands have ended, by Docker's events.
type Exit struct {
	// Container is a short ID, and Worker like "worker-2-tc1".
	Container, Worker string
	Created           time.Time
	// At is when a command failed, or else when the latest ended.
	At     time.Time
	Failed bool
	// Built reports that a build has passed, and no command has failed.
	Built bool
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

// noteCommand follows a sandbox's commands through one event.
func (k *Kills) noteCommand(e engine.Event) {
	k.mu.Lock()
	defer k.mu.Unlock()
	box := k.sandboxes[e.ID]
	if box == nil {
		return
	}
	exit := &box.exit
	switch e.Kind {
	case engine.ExecStarted:
		box.execs = true
		if e.Command != rustwide.NoCommand {
			box.command, box.exec = e.Command, e.Exec
		}
		return
	case engine.ExecDied:
		// Rustwide also looks at a sandbox's memory by exec, which may fail with 1.
		box.execs = true
		if e.Exec != "" && e.Exec == box.exec || e.ExitCode > 1 {
			box.end(e)
		}
	case engine.ContainerRemoved:
		if !box.started && !box.execs && exit.At.IsZero() {
			exit.At, exit.Failed = e.At, true
		}
		exit.Over = true
	default:
		if !box.execs { // one that runs its commands by exec is always killed in the end
			box.end(e)
		}
		exit.Over = true
	}
	exit.Container, exit.Worker, exit.Created = engine.ShortID(e.ID), string(box.slot), box.created
}

func (b *sandbox) end(e engine.Event) {
	if exit := &b.exit; !exit.Failed {
		exit.At, exit.Failed, exit.Killed = e.At, e.ExitCode != 0, e.ExitCode == 128+int(syscall.SIGKILL)
		exit.Built = !exit.Failed && (exit.Built || b.command == rustwide.Build)
	}
}
