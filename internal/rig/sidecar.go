package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	sidecarPackage = "github.com/crater-sidecar/crater-sidecar/cmd/crater-sidecar"
	sidecarLimit   = time.Minute // to start, and to stop
)

var built struct {
	once    sync.Once
	scratch *Scratch // never closed: it goes when the process ends
	err     error
}

// BuildSidecar builds the daemon as the package does, once for the process, and returns its path.
// The working directory must be inside the module.
func BuildSidecar() (string, error) {
	const name = "crater-sidecar"
	built.once.Do(func() {
		if built.scratch, built.err = NewScratch(); built.err == nil {
			build := exec.Command("go", "build", "-tags", "grpcnotrace", "-buildvcs=false", "-o", built.scratch.Path(name), sidecarPackage)
			build.Env = append(os.Environ(), "CGO_ENABLED=0")
			_, built.err = output(build)
		}
	})
	if built.err != nil {
		return "", fmt.Errorf("build the daemon: %w", built.err)
	}
	return built.scratch.Path(name), nil
}

// SidecarOptions describes a Sidecar. Every path and socket is passed, so no default of the daemon's can reach the host's own.
type SidecarOptions struct {
	// Binary defaults to what BuildSidecar builds.
	Binary string
	// Workspace defaults to a scratch path that does not exist.
	Workspace string
	// StateDir defaults to a scratch folder.
	StateDir string
	// Engine gives --docker-host and --containerd. Without one both are none.
	Engine *Engine
	// Syslog defaults to none.
	Syslog string
	// Config is the text of the configuration file.
	Config string
	// Logs and Webhook are given to `run` as --log and --webhook.
	Logs    []string
	Webhook string
	// Args are added to `run`.
	Args []string
	// Env is added to an environment that has only PATH.
	Env []string
	// UnitPriority gives the daemon the share of the CPU that its unit does. It needs root.
	UnitPriority bool
}

// UnitNice is the unit's Nice=. It weighs about as much as the unit's CPUWeight=.
const UnitNice = "-10"

// Sidecar is the daemon's binary with one configuration.
type Sidecar struct {
	// ConfigPath and StateDir are what every command is given.
	ConfigPath, StateDir string

	options SidecarOptions
	scratch *Scratch
	notify  *net.UnixConn
	out     Buffer

	mu      sync.Mutex
	daemon  *process
	notices []string
}

// NewSidecar writes the configuration. It does not start the daemon.
func NewSidecar(o SidecarOptions) (*Sidecar, error) {
	if o.Binary == "" {
		var err error
		if o.Binary, err = BuildSidecar(); err != nil {
			return nil, err
		}
	}
	scratch, err := NewScratch()
	if err != nil {
		return nil, err
	}
	o.Workspace = cmp.Or(o.Workspace, scratch.Path("workspace"))
	s := &Sidecar{ConfigPath: scratch.Path("config.toml"), StateDir: cmp.Or(o.StateDir, scratch.Path("state")), options: o, scratch: scratch}
	if err = writeText(s.ConfigPath, o.Config); err == nil {
		s.notify, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: scratch.Path("notify"), Net: "unixgram"})
	}
	if err != nil {
		return nil, errors.Join(err, scratch.Close())
	}
	go s.listen()
	return s, nil
}

func (s *Sidecar) listen() {
	buf := make([]byte, 4*KiB)
	for {
		n, err := s.notify.Read(buf)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.notices = append(s.notices, strings.Split(strings.TrimSpace(string(buf[:n])), "\n")...)
		s.mu.Unlock()
	}
}

// Notices returns what the daemon has told systemd, such as READY=1 and
// WATCHDOG=1, over all its starts.
func (s *Sidecar) Notices() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.notices)
}

// Command prepares a command, such as "prune", "--all", with the shared flags.
func (s *Sidecar) Command(ctx context.Context, command string, args ...string) *exec.Cmd {
	host, containerd := "none", "none"
	if e := s.options.Engine; e != nil {
		host, containerd = e.Host, e.Containerd
	}
	cmd := exec.CommandContext(ctx, s.options.Binary, append([]string{
		command, "--config", s.ConfigPath, "--state-dir", s.StateDir, "--workspace", s.options.Workspace,
		"--docker-host", host, "--containerd", containerd,
	}, args...)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "CRATER_SIDECAR_SYSLOG=" + cmp.Or(s.options.Syslog, "none")}, s.options.Env...)
	return cmd
}

// Run runs a command and returns its trimmed stdout. The error carries stderr,
// and wraps an *exec.ExitError.
func (s *Sidecar) Run(ctx context.Context, command string, args ...string) (string, error) {
	return output(s.Command(ctx, command, args...))
}

// Incidents runs `incidents --json` with args.
func (s *Sidecar) Incidents(ctx context.Context, args ...string) ([]Incident, error) {
	out, err := s.Run(ctx, "incidents", append([]string{"--json"}, args...)...)
	if err != nil {
		return nil, err
	}
	var incidents []Incident
	for line := range strings.Lines(out) {
		var i Incident
		if err := json.Unmarshal([]byte(line), &i); err != nil {
			return nil, fmt.Errorf("read incidents: %w", err)
		}
		incidents = append(incidents, i)
	}
	return incidents, nil
}

// Queued is how many alerts the running daemon has yet to deliver.
func (s *Sidecar) Queued(ctx context.Context) (n int, err error) {
	var status struct {
		Receivers []struct {
			Queued int `json:"queued"`
		} `json:"receivers"`
	}
	out, err := s.Run(ctx, "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &status)
	}
	for _, r := range status.Receivers {
		n += r.Queued
	}
	return n, err
}

// Start runs the daemon and waits until it says READY=1. It may be called
// again after Stop or Kill. The daemon outlives ctx.
func (s *Sidecar) Start(ctx context.Context) error {
	if s.Running() {
		return errors.New("the daemon is running already")
	}
	var args []string
	for _, log := range s.options.Logs {
		args = append(args, "--log", log)
	}
	if s.options.Webhook != "" {
		args = append(args, "--webhook", s.options.Webhook)
	}
	cmd := s.Command(context.WithoutCancel(ctx), "run", append(args, s.options.Args...)...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+s.notify.LocalAddr().String())
	if s.options.UnitPriority {
		// Where the kernel shares the CPU out by session, a niceness counts only within one.
		const script = `test ! -e /proc/self/autogroup || echo "$0" >/proc/self/autogroup; exec nice -n "$0" "$@"`
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-ec", script, UnitNice}, cmd.Args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	}
	before := len(s.Notices())
	p, err := startProcess(cmd, &s.out, nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.daemon = p
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, sidecarLimit)
	defer cancel()
	ready := func() bool { return slices.Contains(s.Notices()[before:], "READY=1") }
	err = Poll(ctx, func() bool { return ready() || !p.running() })
	if ready() {
		return nil
	}
	s.Kill()
	return fmt.Errorf("%s did not get ready: %w\n%s", s.options.Binary, cmp.Or(err, p.err, errors.New("it exited with 0")), s.Output())
}

func (s *Sidecar) process() *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.daemon
}

// Running reports whether the daemon is alive.
func (s *Sidecar) Running() bool { return s.process().running() }

// PID is the daemon's, or zero when it is not running.
func (s *Sidecar) PID() int {
	if p := s.process(); p.running() {
		return p.cmd.Process.Pid
	}
	return 0
}

// Signal sends sig to the daemon.
func (s *Sidecar) Signal(sig os.Signal) error { return s.process().signal(sig) }

// Stop sends SIGTERM and waits. It returns nil if the daemon exited with 0.
func (s *Sidecar) Stop() error {
	p := s.process()
	if p == nil {
		return nil
	}
	p.stop(syscall.SIGTERM, sidecarLimit)
	return p.err
}

// Kill is kill -9. It waits until the daemon has gone.
func (s *Sidecar) Kill() { s.process().stop(syscall.SIGKILL, sidecarLimit) }

// Restart is Stop, then Start.
func (s *Sidecar) Restart(ctx context.Context) error {
	if s.Running() {
		if err := s.Stop(); err != nil {
			return err
		}
	}
	return s.Start(ctx)
}

// Output is the daemon's stdout and stderr, over all its starts.
func (s *Sidecar) Output() string { return s.out.String() }

// Close kills the daemon and removes its scratch folder.
func (s *Sidecar) Close() error {
	s.Kill()
	s.notify.Close()
	return s.scratch.Close()
}
