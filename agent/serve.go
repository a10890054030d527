package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	socketName = "status.sock"
	// runtimeDir is in memory, so the default socket can be made on a full disk.
	runtimeDir = "/run/crater-sidecar"
	// answerLimit is how long the main loop may take to answer.
	answerLimit = 5 * time.Second
)

// ErrNotRunning reports that no daemon listens on the status socket.
var ErrNotRunning = errors.New("the daemon is not running")

// servers are the status socket and the fleet's listener.
type servers struct {
	fleet   net.Listener
	running []*http.Server
	socket  string // its path, once it listens
	warned  bool
}

func (c Config) socketDir() string {
	if c.StateDir == defaultStateDir {
		return runtimeDir
	}
	return c.StateDir
}

// atSocket calls use with a name for the status socket that is short enough
// for the kernel, however long its folder's path is.
func atSocket(dir string, use func(name string) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", fd, socketName))
}

// serveStatus opens the status socket, unless it is open. On a full disk that
// can fail, and is then tried again.
func (d *daemon) serveStatus(ctx context.Context) {
	s := &d.servers
	if s.socket != "" {
		return
	}
	dir := d.cfg.socketDir()
	var listener net.Listener
	err := os.MkdirAll(dir, 0o750)
	if err == nil {
		err = atSocket(dir, func(name string) (err error) {
			_ = os.Remove(name) // left by a daemon that was killed
			// The mode is set before the name exists, and again without the umask.
			config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
				return c.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), 0o660) })
			}}
			if listener, err = config.Listen(ctx, "unix", name); err != nil {
				return err
			}
			listener.(*net.UnixListener).SetUnlinkOnClose(false)
			_ = os.Chmod(name, 0o660) // failing that, only root can ask
			return nil
		})
	}
	if err != nil {
		if !s.warned {
			d.log.Warn("`status` cannot reach the daemon until its socket can be made", "folder", dir, "error", err)
		}
		s.warned = true
		return
	}
	s.socket = filepath.Join(dir, socketName)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", d.withStatus(func(w http.ResponseWriter, status Status) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status) // the client has gone
	}))
	d.serve(listener, mux)
}

func (s *servers) listenForFleet(address string) (err error) {
	if address != "" {
		if s.fleet, err = net.Listen("tcp", address); err != nil {
			return fmt.Errorf("serve metrics: %w", err)
		}
	}
	return nil
}

// serveFleet serves what holds no log text: metrics, and a health check that
// passes for as long as the main loop turns.
func (d *daemon) serveFleet() {
	if d.servers.fleet == nil {
		return
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metricsHandler(d.ask))
	mux.HandleFunc("GET /healthz", d.withStatus(func(w http.ResponseWriter, _ Status) { fmt.Fprintln(w, "ok") }))
	d.serve(d.servers.fleet, mux)
}

func (d *daemon) withStatus(reply func(http.ResponseWriter, Status)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		status, err := d.ask(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		reply(w, status)
	}
}

func (d *daemon) serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, ReadTimeout: answerLimit, WriteTimeout: 3 * answerLimit, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(d.log.Handler(), slog.LevelDebug),
	}
	d.servers.running = append(d.servers.running, server)
	go func() { _ = server.Serve(listener) }() // it ends only when closed
}

func (s *servers) close() {
	for _, server := range s.running {
		server.Close()
	}
	if s.fleet != nil {
		s.fleet.Close()
	}
	if s.socket != "" {
		_ = os.Remove(s.socket) // a stale one reads as "not running" too
	}
}

// ReadStatus asks the daemon that runs with the given configuration.
func ReadStatus(ctx context.Context, cfg Config) (Status, error) {
	socket := filepath.Join(cfg.socketDir(), socketName)
	client := http.Client{Timeout: 2 * answerLimit, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			err = atSocket(cfg.socketDir(), func(name string) error {
				conn, err = new(net.Dialer).DialContext(ctx, "unix", name)
				return err
			})
			return conn, err
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://daemon/status", nil)
	if err != nil {
		return Status{}, err
	}
	reply, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return Status{}, fmt.Errorf("%w: nothing listens on %s", ErrNotRunning, socket)
	case errors.Is(err, fs.ErrPermission):
		return Status{}, fmt.Errorf("only root and its group may open %s: use sudo", socket)
	case err != nil:
		return Status{}, fmt.Errorf("the daemon does not answer on %s: %w", socket, errors.Unwrap(err))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return Status{}, fmt.Errorf("the daemon's main loop does not answer on %s", socket)
	}
	var status Status
	if err := json.NewDecoder(reply.Body).Decode(&status); err != nil {
		return Status{}, fmt.Errorf("read the daemon's reply: %w", err)
	}
	return status, nil
}
