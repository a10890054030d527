// Package rig builds a crater host from real parts, for tests and for the
// drills: small or sparse filesystems (Disk), a private dockerd and containerd
// (Engine), rustwide's folders (Workspace), repositories and a registry on
// loopback (Upstream), workers that run the real cargo (Worker), crater's own
// purge (DiskWatcher), a webhook receiver (Receiver) and the daemon's binary
// (Sidecar).
//
// Nothing here touches the host's Docker, cargo home or systemd. Close undoes
// what a constructor did and may be called twice; a constructor that fails
// leaves nothing. Mounts and engines are also removed when the process dies
// without calling Close. Tests should use package rigtest.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Sizes, in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)

// ErrUnavailable is wrapped, with the reason, when this machine lacks a right
// or a program that a part needs.
var ErrUnavailable = errors.New("not available here")

// Need returns ErrUnavailable unless every program is on the PATH.
func Need(programs ...string) error {
	for _, p := range programs {
		if _, err := exec.LookPath(p); err != nil {
			return fmt.Errorf("%w: %s is not installed", ErrUnavailable, p)
		}
	}
	return nil
}

// NeedRoot returns ErrUnavailable unless the process runs as root.
func NeedRoot() error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("%w: not running as root", ErrUnavailable)
	}
	return nil
}

// Poll calls done until it returns true or ctx ends.
func Poll(ctx context.Context, done func() bool) error {
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// Sleep waits for d, or returns the cause of ctx ending first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-timer.C:
		return nil
	}
}

// WriteFile writes size bytes that do not compress, making the folders above.
// It leaves what fitted when the disk fills.
func WriteFile(path string, size int64) error {
	return writeFrom(path, noise(path, size))
}

func writeText(path, text string) error { return writeFrom(path, strings.NewReader(text)) }

func writeFrom(path string, r io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}

// noise yields size bytes that do not compress, the same for the same seed.
func noise(seed string, size int64) io.Reader {
	h := fnv.New128a()
	h.Write([]byte(seed))
	var key [32]byte
	copy(key[:], h.Sum(nil))
	return io.LimitReader(rand.NewChaCha8(key), size)
}

// output runs cmd and returns its trimmed stdout. The error carries stderr.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(bytes.TrimSpace(out)), err
}
