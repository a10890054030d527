package engine

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
)

// maxLogFrame is far above the 16 KiB at which the engine splits a line.
const maxLogFrame = 4 << 20

// LogTarget is a container whose log can be read.
type LogTarget struct {
	ID      string
	Running bool
	// Started is when it last started, and zero if it never has.
	Started time.Time
	// File is the log's json-file, on the engine's host. It is empty for another
	// driver, and for a rotation that leaves no plain copy of the file before.
	File string
	// OlderFiles is how many rotated copies of File the engine keeps.
	OlderFiles int
	tty        bool
}

// FindLogTarget looks up the container that has a name now.
func (c *Client) FindLogTarget(ctx context.Context, name string) (LogTarget, error) {
	reply, err := c.api.ContainerInspect(ctx, name)
	if err != nil {
		return LogTarget{}, err
	}
	if reply.ContainerJSONBase == nil || reply.State == nil {
		return LogTarget{}, errors.New("the engine's reply has no container in it")
	}
	target := LogTarget{ID: reply.ID, Running: reply.State.Running, tty: reply.Config != nil && reply.Config.Tty}
	target.Started = replyTime(reply.State.StartedAt)
	if path, rotates := jsonFile(reply); !rotates {
		target.File = path
	} else if target.OlderFiles = plainCopies(reply.HostConfig.LogConfig.Config); target.OlderFiles > 0 {
		target.File = path
	}
	return target, nil
}

func plainCopies(options map[string]string) int {
	files, _ := strconv.Atoi(options["max-file"]) // the engine has checked both
	if compress, _ := strconv.ParseBool(options["compress"]); compress {
		return 0
	}
	return max(files-1, 0)
}

// AwaitStop returns once a container has stopped and its log is complete, or
// with an error when the engine goes away.
func (c *Client) AwaitStop(ctx context.Context, id string) error {
	stopped, failed := c.api.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case <-stopped:
		return nil
	case err := <-failed:
		return err
	}
}

// LogQuery says which part of a log to read.
type LogQuery struct {
	// Last, if not zero, skips all but that many messages at the end.
	Last int
	// Since, if not zero, skips the messages before that time, in Unix nanoseconds.
	// The engine still decodes them all.
	Since  int64
	Follow bool
	// IdleTimeout, if not zero, is how long the engine may be silent before the
	// read ends with ErrHung.
	IdleTimeout time.Duration
}

// ErrHung ends a read whose IdleTimeout has run out.
var ErrHung = errors.New("the engine does not answer")

// ReadLog passes a container's messages to use until use returns false or the
// log ends, or with Follow until the container stops. The engine also ends the
// log, with no error, at an entry that it cannot decode. Unlike an attached
// reader, one that stalls here never holds up the container.
func (c *Client) ReadLog(ctx context.Context, target LogTarget, query LogQuery, use func(jsonlog.Entry) bool) error {
	if query.IdleTimeout == 0 {
		return c.readLog(ctx, target, query, use)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(query.IdleTimeout, func() { cancel(ErrHung) })
	defer silence.Stop()
	err := c.readLog(ctx, target, query, func(m jsonlog.Entry) bool {
		silence.Stop() // the time that use takes is not the engine's
		defer silence.Reset(query.IdleTimeout)
		return use(m)
	})
	if err != nil && errors.Is(context.Cause(ctx), ErrHung) {
		return ErrHung
	}
	return err
}

func (c *Client) readLog(ctx context.Context, target LogTarget, query LogQuery, use func(jsonlog.Entry) bool) error {
	opts := container.LogsOptions{ShowStdout: true, ShowStderr: true, Timestamps: true, Follow: query.Follow}
	if query.Last > 0 {
		opts.Tail = strconv.Itoa(query.Last)
	}
	if query.Since > 0 {
		opts.Since = time.Unix(0, query.Since).UTC().Format(time.RFC3339Nano)
	}
	body, err := c.api.ContainerLogs(ctx, target.ID, opts)
	if err != nil {
		return err
	}
	defer body.Close()
	read := readLogFrames
	if target.tty {
		read = readLogLines
	}
	if err := read(bufio.NewReaderSize(body, 32<<10), use); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// readLogFrames keeps the bounds of messages, which stdcopy would lose.
func readLogFrames(r *bufio.Reader, use func(jsonlog.Entry) bool) error {
	const stderr, engineError = 2, 3
	var header [8]byte
	var frame []byte
	for {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(header[4:]))
		if size > maxLogFrame {
			return fmt.Errorf("the engine sent a log message of %d bytes", size)
		}
		if size > cap(frame) {
			frame = make([]byte, size)
		}
		if _, err := io.ReadFull(r, frame[:size]); err != nil {
			return err
		}
		if header[0] == engineError {
			return fmt.Errorf("the engine cannot read the log: %.200s", bytes.TrimSpace(frame[:size]))
		}
		if at, text, ok := cutLogTime(frame[:size]); ok && !use(jsonlog.Entry{At: at, Stderr: header[0] == stderr, Text: text}) {
			return nil
		}
	}
}

// readLogLines reads the log of a container with a terminal, which has no frames.
func readLogLines(r *bufio.Reader, use func(jsonlog.Entry) bool) error {
	var message jsonlog.Entry
	for start := true; ; {
		text, err := r.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		message.Text = text
		if start {
			if at, rest, ok := cutLogTime(text); ok {
				message.At, message.Text = at, rest
			}
		}
		if !use(message) {
			return nil
		}
		start = err == nil
	}
}

func cutLogTime(message []byte) (time.Time, []byte, bool) {
	stamp, text, _ := bytes.Cut(message, []byte(" "))
	at, err := time.Parse(time.RFC3339Nano, string(stamp))
	return at, text, err == nil
}
