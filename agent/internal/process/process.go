// Package process looks at the processes of containers, and signals them.
// It goes through /proc, so it works while the engine does not.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Container names a container's first process.
type Container struct {
	ID  string `json:"id"`
	PID int    `json:"pid"`
}

// Alive reports that the PID still belongs to the container. Every cgroup driver
// puts the container's ID in its path.
func (c Container) Alive() bool {
	groups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.PID))
	return err == nil && c.ID != "" && strings.Contains(string(groups), c.ID) && c.namespace() != ""
}

// Containerd returns the socket that the container's shim reports to, or nothing.
func (c Container) Containerd() string {
	first, _ := procfs.NewProc(c.PID) // each read below fails in turn
	stat, _ := first.Stat()
	shim, _ := procfs.NewProc(stat.PPID)
	args, _ := shim.CmdLine()
	if i := slices.Index(args, "-address"); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

// namespace is empty once the process has exited.
func (c Container) namespace() string { return pidNamespace(c.PID) }

func pidNamespace(pid int) string {
	if _, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)); err != nil { // a zombie keeps only its PID namespace
		return ""
	}
	link, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	return link
}

// Table is the host's processes at one moment, by their PID namespace.
type Table map[string][]procfs.Proc

// Scan reads the table. It leaves out the host's own processes.
func Scan() Table {
	table, own := Table{}, pidNamespace(os.Getpid())
	all, _ := procfs.AllProcs() // without /proc no container has a process
	for _, p := range all {
		if namespace := pidNamespace(p.PID); namespace != "" && namespace != own {
			table[namespace] = append(table[namespace], p)
		}
	}
	return table
}

// Split lists the processes of crater's containers, and all others but this one. A container
// counts as crater's if it has a folder where a sandbox or the agent has the workspace.
func Split() (craters, others []int) {
	own := pidNamespace(os.Getpid())
	all, _ := procfs.AllProcs() // without /proc there is none
	for _, p := range all {
		has := func(folder string) bool {
			_, err := os.Lstat(fmt.Sprintf("/proc/%d/root%s", p.PID, folder))
			return !errors.Is(err, fs.ErrNotExist)
		}
		switch {
		case p.PID == os.Getpid():
		case pidNamespace(p.PID) != own && (has(rustwide.SandboxSource) || has(rustwide.AgentMount)):
			craters = append(craters, p.PID)
		default:
			others = append(others, p.PID)
		}
	}
	return craters, others
}

// Activity is what runs in a sandbox.
type Activity struct {
	Command    rustwide.Command
	CommandPID int
	PIDs       []int
}

// Activity describes a sandbox's processes.
func (t Table) Activity(c Container) (a Activity) {
	if !c.Alive() {
		return a
	}
	procs := t[c.namespace()]
	for _, p := range procs {
		a.PIDs = append(a.PIDs, p.PID)
	}
	// The engine starts a command from outside. A later process with a parent there is an
	// operator's shell or a crate's trick, and what a crate leaves running has a parent inside.
	var started uint64
	for _, p := range procs {
		stat, err := p.Stat()
		if err != nil || slices.Contains(a.PIDs, stat.PPID) || a.CommandPID != 0 && stat.Starttime >= started {
			continue
		}
		args, _ := p.CmdLine() // one that has exited runs nothing
		if command := rustwide.CommandOf(args); command != rustwide.NoCommand {
			a.Command, a.CommandPID, started = command, p.PID, stat.Starttime
		}
	}
	return a
}
