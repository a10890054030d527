package process

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// inits only start a program and wait for it. The agent runs under two of them.
var inits = []string{"docker-init", "tini", "dumb-init", "catatonit"}

// programs returns the container's own program, below any inits, and not what
// that has started. A cargo that was stopped would keep its lock from a prune.
func (c Container) programs() (found []procfs.ProcStat) {
	first, err := procfs.NewProc(c.PID)
	if err != nil || !c.Alive() {
		return nil
	}
	top, err := first.Stat()
	if err != nil {
		return nil
	}
	var all []procfs.ProcStat
	if slices.Contains(inits, top.Comm) {
		for _, p := range Scan()[c.namespace()] {
			if stat, err := p.Stat(); err == nil {
				all = append(all, stat)
			}
		}
	}
	for next := []procfs.ProcStat{top}; len(next) > 0; next = next[1:] {
		if !slices.Contains(inits, next[0].Comm) {
			found = append(found, next[0])
			continue
		}
		for _, child := range all {
			if child.PPID == next[0].PID {
				next = append(next, child)
			}
		}
	}
	return found
}

// Suspend stops the container's program until Resume. It takes no job and reports
// no result meanwhile, while the commands that it has started go on.
func (c Container) Suspend() error { return c.signalPrograms(unix.SIGSTOP) }

// Resume undoes Suspend.
func (c Container) Resume() error { return c.signalPrograms(unix.SIGCONT) }

// Suspended reports that the container's program is stopped.
func (c Container) Suspended() bool {
	return slices.ContainsFunc(c.programs(), func(p procfs.ProcStat) bool { return p.State == "T" })
}

func (c Container) signalPrograms(signal unix.Signal) (err error) {
	for _, p := range c.programs() {
		err = errors.Join(err, c.signal(p.PID, signal))
	}
	return err
}

// Kill ends every process of the container.
func (c Container) Kill() error { return c.signal(c.PID, unix.SIGKILL) }

// signal does nothing to a process that has exited, or is not the container's.
func (c Container) signal(pid int, signal unix.Signal) error {
	p, err := os.FindProcess(pid) // it holds a pidfd, so the PID cannot be reused after the check
	if err != nil {
		return err
	}
	defer func() { _ = p.Release() }()
	if !(Container{ID: c.ID, PID: pid}).Alive() {
		return nil
	}
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("send %s to process %d: %w", unix.SignalName(signal), pid, err)
	}
	return nil
}
