package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	engineStartLimit = 90 * time.Second
	engineStopLimit  = 20 * time.Second
)

// engineSweep ends the containers and shims of the engine in $1, which outlive
// their daemons by design, and unmounts what dockerd mounted in $2. It needs
// neither daemon, so it works on a full disk too.
const engineSweep = `
for c in "$1"/exec/runtime-runc/*/*; do
	[ -d "$c" ] && runc --root "${c%/*}" delete --force "${c##*/}"
done
for f in $(grep -lszxF -- "$1/containerd.sock" /proc/[0-9]*/cmdline); do
	p=${f%/cmdline}
	[ "$(cat "$p/comm")" = containerd-shim ] && kill -9 "${p#/proc/}"
done
for f in "$1"/state/io.containerd.runtime.v2.task/*/*/address; do
	[ -f "$f" ] && rm -f "$(sed 's,^unix://,,' "$f")"
done
[ -n "$2" ] && unmount "$2"
`

const containerdConfig = `version = 2
root = %q
state = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = %q
`

// EngineOptions describes an Engine. With the zero value all its data is in a
// scratch folder.
type EngineOptions struct {
	// Dir gets a folder "docker" for dockerd's data. Pass a Disk's Dir.
	Dir string
	// ContainerdDir gets a folder "containerd". It defaults to Dir.
	ContainerdDir string
	// LiveRestore keeps containers running while dockerd is stopped.
	LiveRestore bool
	// ContainerdStore keeps images in containerd, as Docker does by default from version 29.
	// It needs version 24.
	ContainerdStore bool
	// SmallRun keeps containerd's state on a tmpfs with few inodes, for FillRun.
	SmallRun bool
}

// Engine is a private dockerd and containerd. They run in a network namespace
// of their own, so they reach no real registry and cannot disturb the host's
// bridge. Any number can run at once. Close an Engine before its disks.
type Engine struct {
	// Host is dockerd's address, as unix://PATH.
	Host string
	// Containerd is the path of containerd's socket.
	Containerd string
	// DockerRoot and ContainerdRoot are where the daemons keep their data.
	DockerRoot, ContainerdRoot string

	options  EngineOptions
	scratch  *Scratch
	ns       netns
	registry *imageRegistry
	log      Buffer
	close    func() error

	mu                  sync.Mutex // guards the fields below
	dockerd, containerd *process
	feeds               []*os.File
}

// NewEngine starts both daemons and waits until they answer. It needs root,
// dockerd, containerd, runc, the docker client and a static busybox.
func NewEngine(ctx context.Context, o EngineOptions) (*Engine, error) {
	if err := errors.Join(NeedRoot(), Need("dockerd", "containerd", "runc", "docker", "busybox")); err != nil {
		return nil, err
	}
	var dockerRoot string
	if o.Dir != "" {
		dockerRoot = filepath.Join(o.Dir, "docker")
	}
	scratch, err := newScratch(os.TempDir(), engineSweep, dockerRoot)
	if err != nil {
		return nil, err
	}
	ns, err := newNetns()
	if err != nil {
		return nil, errors.Join(err, scratch.Close())
	}
	e := &Engine{
		Host:           "unix://" + scratch.Path("docker.sock"),
		Containerd:     scratch.Path("containerd.sock"),
		DockerRoot:     cmp.Or(dockerRoot, scratch.Path("docker")),
		ContainerdRoot: filepath.Join(cmp.Or(o.ContainerdDir, o.Dir, scratch.Dir), "containerd"),
		options:        o, scratch: scratch, ns: ns,
	}
	e.close = sync.OnceValue(e.shutDown)
	if err := e.boot(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Engine) boot(ctx context.Context) error {
	err := e.ns.do(func() (err error) {
		e.registry, err = newImageRegistry(e.scratch.Path("blobs"))
		return err
	})
	if err != nil {
		return err
	}
	if state := e.scratch.Path("state"); e.options.SmallRun {
		if err := errors.Join(os.Mkdir(state, 0o700), unix.Mount("tmpfs", state, "tmpfs", 0, "nr_inodes=1000")); err != nil {
			return err
		}
	}
	// Before version 23 dockerd writes a key to /etc/docker unless told otherwise.
	daemonJSON := "{}"
	if version, _ := output(exec.CommandContext(ctx, "dockerd", "--version")); strings.Contains(version, "version 20.") {
		daemonJSON = fmt.Sprintf(`{"deprecated-key-path": %q}`, e.scratch.Path("key.json"))
	}
	if e.options.ContainerdStore {
		daemonJSON = `{"features": {"containerd-snapshotter": true}}`
	}
	config := fmt.Sprintf(containerdConfig, e.ContainerdRoot, e.scratch.Path("state"), e.Containerd)
	if err := errors.Join(
		writeText(e.scratch.Path("containerd.toml"), config),
		writeText(e.scratch.Path("daemon.json"), daemonJSON),
	); err != nil {
		return err
	}
	if err := e.StartContainerd(ctx); err != nil {
		return err
	}
	if err := e.Start(ctx); err != nil || !e.options.ContainerdStore {
		return err
	}
	store, err := e.Docker(ctx, "info", "--format", "{{.DriverStatus}}")
	if err == nil && !strings.Contains(store, "io.containerd.snapshotter") {
		err = fmt.Errorf("%w: this dockerd has no containerd image store: put version 24 or later first on the PATH", ErrUnavailable)
	}
	return err
}

// launch starts a daemon into slot, unless it runs, and waits until it is up.
func (e *Engine) launch(ctx context.Context, slot **process, up func(context.Context) bool, name string, args ...string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if (*slot).running() {
		return nil
	}
	cmd := exec.Command(name, args...)
	proxy := "http://" + RegistryHost
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy}
	var err error
	if *slot, err = startProcess(cmd, &e.log, e.ns); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, engineStartLimit)
	defer cancel()
	if err := Poll(ctx, func() bool { return !(*slot).running() || up(ctx) }); err != nil {
		return fmt.Errorf("wait for %s: %w", name, err)
	}
	if !(*slot).running() {
		log := e.Log()
		return fmt.Errorf("%w: %s exited at once: %s", ErrUnavailable, name, log[max(0, len(log)-1000):])
	}
	return nil
}

// Start starts dockerd again after Stop or Kill, and waits until it answers.
func (e *Engine) Start(ctx context.Context) error {
	args := []string{
		"--host", e.Host, "--containerd", e.Containerd, "--data-root", e.DockerRoot,
		"--exec-root", e.scratch.Path("exec"), "--pidfile", e.scratch.Path("docker.pid"),
		"--config-file", e.scratch.Path("daemon.json"), fmt.Sprintf("--live-restore=%t", e.options.LiveRestore),
		"--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false",
		"--insecure-registry", "ghcr.io", "--insecure-registry", "public.ecr.aws",
		"--registry-mirror", "http://" + RegistryHost,
	}
	return e.launch(ctx, &e.dockerd, func(ctx context.Context) bool {
		if !listening(e.scratch.Path("docker.sock")) {
			return false
		}
		_, err := e.Docker(ctx, "version")
		return err == nil
	}, "dockerd", args...)
}

// StartContainerd starts containerd again after StopContainerd.
func (e *Engine) StartContainerd(ctx context.Context) error {
	return e.launch(ctx, &e.containerd, func(context.Context) bool { return listening(e.Containerd) },
		"containerd", "--config", e.scratch.Path("containerd.toml"))
}

func listening(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (e *Engine) get(slot **process) *process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return *slot
}

// Stop ends dockerd cleanly. Its containers stop too, unless LiveRestore is set.
func (e *Engine) Stop() { e.get(&e.dockerd).stop(unix.SIGTERM, engineStopLimit) }

// Kill ends dockerd as a crash would.
func (e *Engine) Kill() { e.get(&e.dockerd).stop(unix.SIGKILL, engineStopLimit) }

// Restart is Stop, then Start.
func (e *Engine) Restart(ctx context.Context) error {
	e.Stop()
	return e.Start(ctx)
}

// Freeze makes dockerd hang: its socket accepts and never answers.
func (e *Engine) Freeze() error { return e.get(&e.dockerd).signal(unix.SIGSTOP) }

// Thaw undoes Freeze.
func (e *Engine) Thaw() error { return e.get(&e.dockerd).signal(unix.SIGCONT) }

// StopContainerd ends containerd. Containers keep running.
func (e *Engine) StopContainerd() { e.get(&e.containerd).stop(unix.SIGTERM, engineStopLimit) }

// FreezeContainerd makes containerd hang.
func (e *Engine) FreezeContainerd() error { return e.get(&e.containerd).signal(unix.SIGSTOP) }

// ThawContainerd undoes FreezeContainerd.
func (e *Engine) ThawContainerd() error { return e.get(&e.containerd).signal(unix.SIGCONT) }

// FillRun takes the inodes that are left where containerd keeps its state, which on a host
// is /run. Containers can then be made, and do not start. It needs SmallRun.
func (e *Engine) FillRun() error {
	if !e.options.SmallRun {
		return errors.New("the engine has no disk of its own for its state")
	}
	return fillInodes(e.scratch.Path("state"))
}

// Log is what both daemons have printed.
func (e *Engine) Log() string { return e.log.String() }

// Command prepares a run of the docker client against this engine.
func (e *Engine) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + e.Host, "DOCKER_CONFIG=" + e.scratch.Path("client")}
	return cmd
}

// Docker runs the docker client and returns its trimmed stdout. The error
// carries its stderr.
func (e *Engine) Docker(ctx context.Context, args ...string) (string, error) {
	return output(e.Command(ctx, args...))
}

// Close ends the daemons and their containers, whatever state they are in.
// Data in folders that the caller gave stays.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) shutDown() error {
	e.Kill()
	e.get(&e.containerd).stop(unix.SIGKILL, engineStopLimit)
	if e.registry != nil {
		e.registry.server.Close()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range e.feeds {
		f.Close()
	}
	close(e.ns)
	return e.scratch.Close()
}
