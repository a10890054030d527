package status

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const socketName = "status.sock"

// ErrNotRunning reports that no daemon listens on the status socket.
var ErrNotRunning = errors.New("the daemon is not running")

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

func listenIn(dir string) (listener net.Listener, err error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	err = atSocket(dir, func(name string) (err error) {
		_ = os.Remove(name) // left by a daemon that was killed
		// The mode is set before the name exists, and again without the umask.
		config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), 0o660) })
		}}
		if listener, err = config.Listen(context.Background(), "unix", name); err == nil {
			listener.(*net.UnixListener).SetUnlinkOnClose(false)
			_ = os.Chmod(name, 0o660) // failing that, only root can ask
		}
		return err
	})
	return listener, err
}

// abstractName names the socket that stands in for the one in dir. It has no
// file and so no mode: anybody can connect to it or take its name, and each end
// therefore checks the other.
func abstractName(dir string) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return fmt.Sprintf("@crater-sidecar/%x", sha256.Sum256([]byte(dir)))
}

// trusted reports whether the other end of conn is root or this process's user.
func trusted(conn net.Conn) (ok bool) {
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an unknown peer is not trusted
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			ok = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
		})
	}
	return ok
}

func listenAbstract(dir string) (net.Listener, error) {
	listener, err := net.Listen("unix", abstractName(dir))
	return trustedOnly{listener}, err
}

type trustedOnly struct{ net.Listener }

func (l trustedOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || trusted(conn) {
			return conn, err
		}
		conn.Close()
	}
}

func dial(ctx context.Context, dir string) (conn net.Conn, err error) {
	var dialer net.Dialer
	err = atSocket(dir, func(name string) error {
		conn, err = dialer.DialContext(ctx, "unix", name)
		return err
	})
	if err == nil || errors.Is(err, fs.ErrPermission) {
		return conn, err
	}
	if standIn, dialErr := dialer.DialContext(ctx, "unix", abstractName(dir)); dialErr == nil {
		if trusted(standIn) {
			return standIn, nil
		}
		standIn.Close()
	}
	return nil, err
}

// Read asks the daemon whose socket is in dir.
func Read(ctx context.Context, dir string) (status Status, err error) {
	err = call(ctx, dir, http.MethodGet, "/status", nil, &status)
	return status, err
}

// Command posts a question to one of the daemon's Server.Commands, and decodes its answer.
func Command(ctx context.Context, dir, name string, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	return call(ctx, dir, http.MethodPost, "/command/"+name, body, answer)
}

func call(ctx context.Context, dir, method, path string, body []byte, answer any) error {
	socket := filepath.Join(dir, socketName)
	client := http.Client{Timeout: 2 * AnswerLimit, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dir) },
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://daemon"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w: nothing listens on %s", ErrNotRunning, socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("only root and its group may open %s: use sudo", socket)
	case err != nil && os.Geteuid() != 0:
		return fmt.Errorf("the daemon does not answer this user on %s: use sudo", socket)
	case err != nil:
		return fmt.Errorf("the daemon does not answer on %s: %w", socket, errors.Unwrap(err))
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the daemon's main loop does not answer on %s", socket)
	}
	if err := json.NewDecoder(reply.Body).Decode(answer); err != nil {
		return fmt.Errorf("read the daemon's reply: %w", err)
	}
	return nil
}
