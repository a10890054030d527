package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Buffer collects output from several goroutines. The zero value is ready.
type Buffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// process is a daemon that dies with this process, and that a terminal's
// Ctrl-C does not reach before Close can stop things in order. Its own process
// group also makes SIGSTOP safe: when the shell that started the tests exits,
// the kernel sends SIGHUP to all of their group if one member is stopped.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// startProcess starts cmd, inside ns unless that is nil.
func startProcess(cmd *exec.Cmd, out *Buffer, ns netns) (*process, error) {
	cmd.Stdout, cmd.Stderr = out, out
	ownSession := cmd.SysProcAttr != nil && cmd.SysProcAttr.Setsid // which is a group of its own too
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: ownSession, Setpgid: !ownSession, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second // a grandchild may keep the pipe open
	p, started := &process{cmd: cmd, done: make(chan struct{})}, make(chan error)
	go func() {
		// Pdeathsig fires when the parent thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := ns.do(cmd.Start)
		started <- err
		if err != nil {
			return
		}
		if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
			p.err = err
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) signal(sig os.Signal) error {
	if !p.running() {
		return os.ErrProcessDone
	}
	return p.cmd.Process.Signal(sig)
}

// stop sends sig, kills the process if it outlasts patience, and waits for it.
func (p *process) stop(sig os.Signal, patience time.Duration) {
	if p.signal(sig) != nil && !p.running() {
		return
	}
	// These fail only when the process has already gone.
	_ = p.signal(unix.SIGCONT)
	timer := time.AfterFunc(patience, func() { _ = p.signal(unix.SIGKILL) })
	defer timer.Stop()
	<-p.done
}

// netns is a network namespace with only a loopback device, owned by one
// thread. Sockets and processes made inside do belong to it.
type netns chan func()

func newNetns() (netns, error) {
	ns, ready := make(netns), make(chan error)
	go ns.serve(ready)
	return ns, <-ready
}

func (ns netns) serve(ready chan<- error) {
	runtime.LockOSThread() // never unlocked below, so the thread ends with the goroutine
	if unix.Gettid() == unix.Getpid() {
		// The main thread cannot end, and /proc/self shows its namespace.
		defer runtime.UnlockOSThread()
		other := make(chan error)
		go ns.serve(other)
		ready <- <-other
		return
	}
	err := unix.Unshare(unix.CLONE_NEWNET)
	if err == nil {
		err = raiseLoopback()
	}
	if err != nil {
		ready <- fmt.Errorf("%w: cannot make a network namespace: %w", ErrUnavailable, err)
		return
	}
	ready <- nil
	for f := range ns {
		f()
	}
}

func (ns netns) do(f func() error) error {
	if ns == nil {
		return f()
	}
	done := make(chan error)
	ns <- func() { done <- f() }
	return <-done
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}
