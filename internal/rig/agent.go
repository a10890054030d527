package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// agentWorkspace is where the agent's container has the workspace.
const agentWorkspace = "/workspace"

// AgentOptions describes an Agent.
type AgentOptions struct {
	// Name defaults to crater-agent.
	Name string
	// Image defaults to a new small AgentImage, pulled.
	Image string
	// Workspace, if set, is mounted at /workspace.
	Workspace string
	// Token is among the container's arguments. It defaults to a random one.
	Token string
	// Flags are added to `docker run`.
	Flags []string
	// Tools mounts the host's Rust and git, so that a Worker can run them inside.
	// It needs Workspace, and nsenter.
	Tools bool
}

// Agent is a container shaped like crater's agent. What is written to it comes
// out on its stderr, and so goes to its json-file log. It ends with its Engine.
type Agent struct {
	Name, Token string

	engine  *Engine
	options AgentOptions
	feed    *os.File

	mu sync.Mutex
	id string
	// These are set only with Tools.
	pid, pidNamespace string
}

// StartAgent runs an agent container.
func (e *Engine) StartAgent(ctx context.Context, o AgentOptions) (*Agent, error) {
	if o.Image == "" {
		if _, err := e.Pull(ctx, ImageOptions{Name: AgentImage}); err != nil {
			return nil, err
		}
		o.Image = AgentImage
	}
	fifo := e.scratch.Path("feed-" + rand.Text())
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		return nil, err
	}
	feed, err := os.OpenFile(fifo, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	e.feeds = append(e.feeds, feed)
	e.mu.Unlock()
	a := &Agent{
		Name: cmp.Or(o.Name, "crater-agent"), Token: cmp.Or(o.Token, "token-"+rand.Text()),
		engine: e, options: o, feed: feed,
	}
	if err := a.run(ctx, o.Image); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Agent) run(ctx context.Context, image string) error {
	args := []string{"run", "--detach", "--name", a.Name, "--network", "none", "--stop-signal", "KILL", "-v", a.feed.Name() + ":/feed"}
	if a.options.Workspace != "" {
		args = append(args, "-v", a.options.Workspace+":"+agentWorkspace)
	}
	if a.options.Tools {
		tools, err := hostToolchain()
		if err := errors.Join(err, Need("nsenter")); err != nil {
			return err
		}
		for _, mount := range tools.mounts() {
			args = append(args, "-v", mount)
		}
	}
	args = append(args, a.options.Flags...)
	args = append(args, image, "sh", "-c", "exec cat <>/feed >&2", "crater", "agent", "https://crater.invalid", a.Token, "--threads", "8")
	id, err := a.engine.Docker(ctx, args...)
	if err != nil {
		return err
	}
	var pid, namespace string
	if a.options.Tools {
		if pid, err = a.engine.Docker(ctx, "inspect", "--format", "{{.State.Pid}}", id); err != nil {
			return err
		}
		if namespace, err = pidNamespace(pid); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.id, a.pid, a.pidNamespace = id, pid, namespace
	return nil
}

func pidNamespace(pid string) (string, error) { return os.Readlink("/proc/" + pid + "/ns/pid") }

// command prepares a process in the container's mount and PID namespaces, so it
// sees /workspace and dies with the container. Unlike one from `docker exec`, it
// keeps the caller's network, where an Upstream listens, and can be killed.
func (a *Agent) command(ctx context.Context, dir string, line []string) *exec.Cmd {
	a.mu.Lock()
	defer a.mu.Unlock()
	enter := []string{"--target", a.pid, "--mount", "--pid", "/bin/sh", "-c", `cd "$0" && exec "$@"`, dir}
	cmd := groupCommand(ctx, "nsenter", append(enter, line...)...)
	// Once the container has ended, its PID may be another process's.
	if namespace, err := pidNamespace(a.pid); err != nil || namespace != a.pidNamespace {
		cmd.Err = errors.New("the agent's container is not running")
	}
	return cmd
}

// ErrAgentEnded reports an agent whose container no longer runs.
var ErrAgentEnded = errors.New("the agent has ended")

// Await returns once the agent's process can run, as it cannot while it is stopped
// by a signal. Workers live outside the container, and call it wherever crater's own
// process would have to act. It needs Tools, and no --init.
func (a *Agent) Await() error {
	a.mu.Lock()
	pid, namespace := a.pid, a.pidNamespace
	a.mu.Unlock()
	for ; ; time.Sleep(10 * time.Millisecond) {
		state, alive := stateOf(pid)
		if now, _ := pidNamespace(pid); !alive || now != namespace {
			return ErrAgentEnded
		}
		if state != "T" {
			return nil
		}
	}
}

// Suspended reports whether the agent's process is stopped by a signal. It needs what Await does.
func (a *Agent) Suspended() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	state, alive := stateOf(a.pid)
	return alive && state == "T"
}

// stateOf reports a process as dead from the moment of its SIGKILL. It runs no more of its
// own code, though the first of a namespace lingers until all the others have gone.
func stateOf(pid string) (state string, alive bool) {
	const flagsField, pendingField, exitingOrSignalled = 6, 28, 0x4 | 0x400
	stat, _ := os.ReadFile("/proc/" + pid + "/stat") // one that has gone has no fields
	_, rest, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(rest)
	if len(fields) <= pendingField {
		return "", false
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	pending, _ := strconv.ParseUint(fields[pendingField], 10, 64)
	return fields[0], flags&exitingOrSignalled == 0 && pending&(1<<(syscall.SIGKILL-1)) == 0
}

// Replace removes the container, with its log, and runs a new one from image,
// as the host's update timer does. The ID changes.
func (a *Agent) Replace(ctx context.Context, image string) error {
	_, removeErr := a.engine.Docker(ctx, "rm", "--force", a.Name)
	if err := a.run(ctx, image); err != nil {
		return errors.Join(removeErr, err)
	}
	return nil
}

// ID is the container's full ID.
func (a *Agent) ID() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.id
}

// LogPath is the container's json-file log.
func (a *Agent) LogPath() string {
	id := a.ID()
	return a.engine.DockerRoot + "/containers/" + id + "/" + id + "-json.log"
}

// AgentWriteLimit is how long Write waits for a container that is not reading.
const AgentWriteLimit = 10 * time.Second

// Write sends p to the container's log, where it arrives a moment later.
func (a *Agent) Write(p []byte) (int, error) {
	if err := a.feed.SetWriteDeadline(time.Now().Add(AgentWriteLimit)); err != nil {
		return 0, err
	}
	return a.feed.Write(p)
}

// Log writes lines to the container's log.
func (a *Agent) Log(lines ...string) error {
	_, err := a.Write([]byte(strings.Join(lines, "\n") + "\n"))
	return err
}

// Chatter writes about size bytes of harmless build output to the log.
func (a *Agent) Chatter(size int64) error {
	line := "[" + time.Now().UTC().Format(time.RFC3339) + " INFO  rustwide::cmd] [stdout] " + strings.Repeat("test output ", 80)
	for ; size > 0; size -= int64(len(line)) {
		if err := a.Log(line); err != nil {
			return err
		}
	}
	return nil
}
