package process

// This file pauses, tells and kills the command in a sandbox.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// pollEvery is how often Tell and KillCommand look for their outcome.
const pollEvery = 20 * time.Millisecond

// PauseCommand calls freeze, if a command of the given kind runs. The sandbox's processes are
// stopped meanwhile: a busy engine takes seconds, in which the job would write on, or its command
// end and leave the sandbox paused between two.
func (c Container) PauseCommand(kind rustwide.Command, freeze func() error) (paused bool, err error) {
	before := Scan().Activity(c)
	if before.Command != kind {
		return false, nil
	}
	c.signalAll(before.PIDs, unix.SIGSTOP)
	defer c.Continue()
	stopped := Scan().Activity(c)
	if stopped.CommandPID != before.CommandPID {
		return false, nil
	}
	c.signalAll(stopped.PIDs, unix.SIGSTOP) // some may be new
	// Under cgroup v1 it fails while a process is in a long system call.
	for range 3 {
		if err = freeze(); err == nil {
			break
		}
	}
	return err == nil, err
}

// Continue undoes the stop of a PauseCommand. A paused sandbox stays paused.
func (c Container) Continue() { c.signalAll(Scan().Activity(c).PIDs, unix.SIGCONT) }

func (c Container) signalAll(pids []int, signal unix.Signal) {
	for _, pid := range pids {
		_ = c.signal(pid, signal) // without the right to, the engine's pause still works
	}
}

// Tell writes a line to the stderr of the command in a paused sandbox. It returns nil only once
// the docker client that the agent started has passed the line on. The agent reads that client's
// output to its end, so it then gets the line even if it is suspended or its log is being dropped.
func (c Container) Tell(ctx context.Context, line string) error {
	command := Scan().Activity(c).CommandPID
	if command == 0 {
		return errors.New("no command runs")
	}
	path := fmt.Sprintf("/proc/%d/fd/2", command)
	if info, err := os.Stat(path); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return cmp.Or(err, errors.New("the command's stderr is not a pipe"))
	}
	pipe, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the command's stderr: %w", err)
	}
	defer unix.Close(pipe)
	drained := func() bool {
		waiting, err := unix.IoctlGetInt(pipe, unix.TIOCINQ)
		return err == nil && waiting == 0
	}

	// What the job wrote before its pause must not pass for the line.
	clients := c.clients()
	before, quiet := written(clients), 0
	for quiet < 5 && pause.For(ctx, pollEvery) {
		if now := written(clients); now == before && drained() {
			quiet++
		} else {
			before, quiet = now, 0
		}
	}
	line = "\n" + line + "\n" // the job may be in mid-line
	if _, err := unix.Write(pipe, []byte(line)); err != nil {
		return fmt.Errorf("write to the command's stderr: %w", err)
	}
	if len(clients) == 0 {
		return errors.New("no docker client reads the command's output")
	}
	for ctx.Err() == nil {
		if drained() && written(clients) >= before+uint64(len(line)) {
			return nil
		}
		pause.For(ctx, pollEvery)
	}
	return errors.New("the docker client did not pass the line on")
}

// clients returns the `docker start` or `docker exec` through which the agent reads a sandbox's command.
func (c Container) clients() (found []procfs.Proc) {
	all, _ := procfs.AllProcs() // without /proc there is none
	for _, p := range all {
		args, _ := p.CmdLine() // one that has exited reads nothing
		at := slices.Index(args, c.ID)
		if at < 0 || filepath.Base(args[0]) != "docker" {
			continue
		}
		if slices.Contains(args[:at], "start") || slices.Contains(args[:at], "exec") && slices.ContainsFunc(args[at:], rustwide.IsOwnProgram) {
			found = append(found, p)
		}
	}
	return found
}

func written(procs []procfs.Proc) (bytes uint64) {
	for _, p := range procs {
		io, _ := p.IO() // one that has exited passes nothing on
		bytes += io.WChar
	}
	return bytes
}

// KillCommand kills all of a paused sandbox but the process that keeps it alive between
// commands, so that `docker exec` reports the kill. Under cgroup v1 they die only on the thaw.
func (c Container) KillCommand(ctx context.Context, thaw func() error) error {
	activity := Scan().Activity(c)
	for _, pid := range activity.PIDs {
		if pid != c.PID || pid == activity.CommandPID {
			if err := c.signal(pid, unix.SIGKILL); err != nil {
				return err
			}
		}
	}
	err := thaw() // under cgroup v2 it may have stopped already
	for command := (Container{ID: c.ID, PID: activity.CommandPID}); command.Alive(); {
		if !pause.For(ctx, pollEvery) {
			return cmp.Or(err, errors.New("the command did not end"))
		}
	}
	return nil
}
