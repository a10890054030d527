package rig

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// toolchain is the host's Rust, past any rustup proxy.
type toolchain struct{ sysroot, cargo, rustc, rustdoc string }

var hostToolchain = sync.OnceValues(func() (toolchain, error) {
	if err := Need("cargo", "rustc"); err != nil {
		return toolchain{}, err
	}
	sysroot, err := output(exec.Command("rustc", "--print", "sysroot"))
	if err != nil {
		return toolchain{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	t := toolchain{sysroot: sysroot, cargo: filepath.Join(sysroot, "bin/cargo"), rustc: filepath.Join(sysroot, "bin/rustc"), rustdoc: filepath.Join(sysroot, "bin/rustdoc")}
	return t, Need(t.cargo, t.rustc)
})

// mounts give a container the host's compiler, linker and git.
func (t toolchain) mounts() (mounts []string) {
	for _, dir := range slices.Compact([]string{"/etc/alternatives", "/usr", t.sysroot}) {
		if Exists(dir) {
			mounts = append(mounts, dir+":"+dir+":ro")
		}
	}
	return mounts
}

// NeedCargo returns ErrUnavailable unless a working Rust toolchain is installed.
func NeedCargo() error {
	_, err := hostToolchain()
	return err
}

// rustError words err as Rust's standard library would.
func rustError(err error) string {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err.Error()
	}
	text := errno.Error()
	return fmt.Sprintf("%s%s (os error %d)", strings.ToUpper(text[:1]), text[1:], int(errno))
}

// command is one process of an attempt.
type command struct {
	stage Stage
	cmd   *exec.Cmd
	// shown is the command line in the log. It defaults to the real one.
	shown []string
	// shownEnv comes before it, as NAME="value" and a space for each variable.
	shownEnv string
	// captured says that rustwide keeps this command's stderr for its error.
	captured bool
	// searched says that crater looks in the output for the reason of a failure.
	searched bool
	// quiet keeps the output from the log.
	quiet bool
	// paths turns the host's paths into those that crater's log would have.
	paths *strings.Replacer
}

func groupCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// run runs c, logging it as rustwide does, and returns its stdout.
func (j *job) run(c command) (string, *failure) {
	if c.shown == nil {
		c.shown = c.cmd.Args
	}
	if c.paths == nil {
		c.paths = strings.NewReplacer()
	}
	quoted := make([]string, len(c.shown))
	for i, word := range c.shown {
		quoted[i] = fmt.Sprintf("%q", word)
	}
	j.log.info(fromCmd, c.paths.Replace("running `Command { std: "+c.shownEnv+strings.Join(quoted, " ")+", kill_on_drop: false }`"))

	stdout, outErr := c.cmd.StdoutPipe()
	stderr, errErr := c.cmd.StderrPipe()
	if err := errors.Join(outErr, errErr); err != nil {
		return "", fail(c.stage, err)
	}
	if err := c.cmd.Start(); err != nil {
		return "", fail(c.stage, err)
	}
	limit := j.Timeouts.start(c.cmd.Process.Pid)
	var outLines []string
	var wg sync.WaitGroup
	wg.Go(func() { outLines, _ = j.relay(c, "stdout", stdout, limit) })
	errLines, waited := j.relay(c, "stderr", stderr, limit)
	wg.Wait()
	j.waited += waited
	out, complaints := strings.Join(outLines, "\n"), strings.Join(errLines, "\n")
	err := c.cmd.Wait()
	expired := limit.stop()
	if err == nil {
		return out, nil
	}
	f := &failure{stage: c.stage, exitCode: c.cmd.ProcessState.ExitCode()}
	if c.searched {
		f.reasonInOutput = searchOutput(slices.Concat(outLines, errLines))
	}
	if expired != "" {
		j.log.record("ERROR", fromCmd, "error running command: "+expired)
		f.reason, f.chain = reasonTimeout, []string{expired}
		return out, f
	}
	if j.LikeCrater && !c.captured {
		complaints = ""
	}
	f.chain = []string{fmt.Sprintf("command failed: exit status: %d\n\n%s", f.exitCode, complaints)}
	return out, f
}

// relay copies one of c's outputs to the log. It returns its raw lines, and the
// time from each of cargo's notes that it is blocked to its next line.
func (j *job) relay(c command, name string, r io.Reader, limit *commandTimer) (lines []string, waited time.Duration) {
	var blocked time.Time
	for reader := bufio.NewReader(r); ; {
		line, err := reader.ReadString('\n')
		if !blocked.IsZero() {
			waited += time.Since(blocked)
			blocked = time.Time{}
		}
		if line == "" && err != nil {
			return lines, waited
		}
		limit.sawOutput()
		if strings.Contains(line, "Blocking waiting for file lock") {
			blocked = time.Now()
		}
		line = c.paths.Replace(strings.TrimSuffix(line, "\n"))
		lines = append(lines, line)
		for _, shown := range c.logged(line) {
			j.log.info(fromCmd, "["+name+"] "+shown)
		}
	}
}

// logged is what the log gets for one line of c's output.
func (c command) logged(line string) []string {
	switch {
	case c.quiet:
		return nil
	case c.searched:
		return rendered(line)
	}
	return []string{line}
}
