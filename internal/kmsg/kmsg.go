// Package kmsg follows the kernel's log.
package kmsg

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// Path is where the kernel serves its log.
const Path = "/dev/kmsg"

// Level is a syslog priority. The lower, the graver.
type Level int

const (
	levelError Level = 3
	levelDebug Level = 7
)

// Record is one message of the kernel's.
type Record struct {
	Level Level
	Text  string
}

// Parse reads one record, and reports whether the kernel wrote it. Programs can write
// to the log, though not with the kernel's facility, 0.
func Parse(raw string) (Record, bool) {
	header, text, _ := strings.Cut(raw, ";")
	text, _, _ = strings.Cut(text, "\n")
	priority, _, _ := strings.Cut(header, ",")
	n, err := strconv.Atoi(priority)
	return Record{Level(n), text}, err == nil && Level(n) <= levelDebug
}

// Follow reports what the kernel logs from now until ctx ends. It returns at once
// where the log cannot be read.
func Follow(ctx context.Context, path string, report func(Record)) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer f.Close()
	if _, err := f.Seek(0, io.SeekEnd); err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { f.Close() })()
	raw := make([]byte, 8<<10) // the most that one read returns
	for {
		n, err := f.Read(raw)
		if errors.Is(err, syscall.EPIPE) { // records were overwritten before we read them
			continue
		}
		if err != nil {
			return
		}
		if record, ok := Parse(string(raw[:n])); ok {
			report(record)
		}
	}
}

// SignalErrors follows the log, and signals each error or worse unless alarms is full.
func SignalErrors(ctx context.Context, alarms chan<- struct{}) {
	Follow(ctx, Path, func(r Record) {
		if r.Level > levelError {
			return
		}
		pause.Wake(alarms)
	})
}
