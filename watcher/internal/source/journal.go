package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// maxStderr bounds what is kept of journalctl's error.
const maxStderr = 300

// journalFeed reads a unit's output through journalctl, which needs no cgo.
type journalFeed struct{ unit string }

func (f journalFeed) read(ctx context.Context, r *receiver) error {
	if _, pastLookBack := r.position(); !pastLookBack {
		if err := f.lookBack(ctx, r); err != nil {
			return err
		}
	}
	r.locked(r.dropUnfinished)
	pos, _ := r.position()
	// The entry at the cursor comes first, unless the journal has dropped it.
	from := "--cursor=" + pos.Cursor
	if pos.Cursor == "" {
		from = fmt.Sprintf("--since=@%d.%06d", pos.At.Unix(), pos.At.Nanosecond()/1000)
	}
	joined := pos.Cursor == ""
	// A journalctl that fails does so at once, and its problem should not flicker.
	running := time.AfterFunc(time.Second, func() { r.locked(func() { r.out.SetProblem(nil) }) })
	defer running.Stop()
	err := f.run(ctx, func(e *logline.Entry) {
		r.locked(func() {
			if !joined && e.Cursor != pos.Cursor {
				r.gap("the journal dropped the last entry that was read, and perhaps later ones")
			}
			joined = true
			if e.Cursor != pos.Cursor {
				r.entry(e)
			}
		})
	}, "--follow", "--no-tail", from)
	if failure, ok := errors.AsType[journalError](err); ok && bytes.Contains(failure.stderr, []byte("cursor")) {
		r.locked(func() {
			r.gap("the journal does not know the stored position")
			r.pos.Cursor, r.pos.At = "", time.Now()
		})
	}
	if err == nil {
		err = errors.New("journalctl ended: starting it again")
	}
	return err
}

func (f journalFeed) lookBack(ctx context.Context, r *receiver) error {
	count := 0
	r.locked(func() { r.begin(r.origin(), true) })
	err := f.run(ctx, func(e *logline.Entry) {
		count++
		r.locked(func() { r.entry(e) })
	}, "--lines="+strconv.Itoa(lookBackLines))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.locked(func() {
		if r.pos.Cursor == "" {
			r.pos.At = r.startedAt
		}
		r.endLookBack()
		if err == nil && count < lookBackLines {
			r.sink.SawStart()
		}
	})
	return err
}

func (r *receiver) entry(e *logline.Entry) {
	if r.write(0, time.UnixMicro(e.Micros), e.Text()) {
		r.pos.Cursor = e.Cursor
	}
}

// journalError is a journalctl that failed, with the start of what it said.
type journalError struct {
	err    error
	stderr []byte
}

func (e journalError) Error() string {
	return fmt.Sprintf("journalctl: %v: %s", e.err, bytes.TrimSpace(e.stderr))
}

func (f journalFeed) run(ctx context.Context, use func(*logline.Entry), args ...string) error {
	cmd := exec.CommandContext(ctx, "journalctl", append([]string{
		"--unit=" + f.unit, "--output=json", "--output-fields=MESSAGE,_LINE_BREAK,CONTAINER_PARTIAL_MESSAGE",
		// Without --merge a follower sees only the boot that it believes is current.
		"--all", "--quiet", "--no-pager", "--merge",
	}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.WaitDelay = time.Second
	var stderr []byte
	cmd.Stdout = &logline.Splitter{Max: maxFeedLine, Line: func(line []byte) {
		var e logline.Entry
		if json.Unmarshal(line, &e) == nil && e.Cursor != "" {
			e.Log = nil
			use(&e)
		}
	}}
	cmd.Stderr = &logline.Splitter{Max: maxStderr, Line: func(line []byte) { stderr = bytes.Clone(line) }}
	switch err := cmd.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("journalctl is not installed: install it, or follow another source")
	case err != nil:
		return journalError{err, stderr}
	}
	return nil
}
