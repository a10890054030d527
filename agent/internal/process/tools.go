package process

// This file finds the programs that crater's agent runs outside a sandbox.

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// Named lists the processes whose name starts with prefix. The kernel keeps 15 bytes of a name.
func Named(prefix string) (found []procfs.Proc) {
	all, _ := procfs.AllProcs() // without /proc there is none
	for _, p := range all {
		if name, _ := p.Comm(); strings.HasPrefix(name, prefix) && !InSandbox(p.PID) {
			found = append(found, p)
		}
	}
	return found
}

// InSandbox reports a process that a crate may have started, under any name.
func InSandbox(pid int) bool {
	_, err := os.Lstat(fmt.Sprintf("/proc/%d/root%s", pid, rustwide.SandboxSource))
	return err == nil
}

// RustupRuns reports that rustup or rustup-toolchain-install-master works in a workspace, or may.
func RustupRuns(workspace string) bool {
	home, _ := os.Stat(filepath.Join(workspace, rustwide.RustupHome)) // one that is missing is the same as none
	return slices.ContainsFunc(Named("rustup"), func(p procfs.Proc) bool {
		environ, err := p.Environ()
		for _, variable := range environ {
			if path, ok := strings.CutPrefix(variable, "RUSTUP_HOME="); ok {
				theirs, _ := os.Stat(fmt.Sprintf("/proc/%d/root/%s", p.PID, path)) // the agent is in a container
				return !filepath.IsAbs(path) || os.SameFile(home, theirs)
			}
		}
		return errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0
	})
}

// MayPull reports a docker client that pulls an image, or would if it were missing.
func MayPull(repository string) bool {
	return slices.ContainsFunc(Named("docker"), func(p procfs.Proc) bool {
		args, _ := p.CmdLine() // one that has exited pulls nothing
		return (slices.Contains(args, "pull") || slices.Contains(args, "create")) &&
			slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, repository) })
	})
}

// HasReader reports that a docker client waits for the sandbox's command.
func (c Container) HasReader() bool { return len(c.clients()) > 0 }

// StaleMount returns where the agent has mounted a workspace or a Docker socket that the host
// has since deleted, or nothing. Such a mount never works again.
func (c Container) StaleMount() string {
	p, _ := procfs.NewProc(c.PID) // the read below fails in turn
	mounts, _ := p.MountInfo()
	for _, m := range mounts {
		if strings.HasSuffix(m.Root, "//deleted") && (m.MountPoint == rustwide.AgentMount || filepath.Base(m.MountPoint) == "docker.sock") && c.Alive() {
			return m.MountPoint
		}
	}
	return ""
}
