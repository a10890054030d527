package syslog

// This file frees a rotated file that logrotate has packed.

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

type byteCounter struct {
	io.Writer
	n int64
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.n += int64(len(p))
	return c.Writer.Write(p)
}

func (p *Pruner) freePacked(ctx context.Context, pass *prune.Pass, file *os.File, f logFile) (freed uint64, err error) {
	freed, err = p.repack(ctx, pass.DryRun, file, f)
	if errors.Is(err, unix.ENOSPC) && pass.ReleaseReserves() {
		freed, err = p.repack(ctx, pass.DryRun, file, f)
	}
	return freed, err
}

// repack writes the host's lines to a file that has no name until it is whole.
func (p *Pruner) repack(ctx context.Context, dryRun bool, file *os.File, f logFile) (freed uint64, err error) {
	out, next := &byteCounter{Writer: io.Discard}, (*os.File)(nil)
	if !dryRun {
		if next, err = os.OpenFile(filepath.Dir(f.path), os.O_WRONLY|unix.O_TMPFILE, 0o600); err != nil {
			return 0, err
		}
		defer next.Close()
		out.Writer = next
	}
	agents, err := p.copyHostsLines(ctx, out, io.NewSectionReader(file, 0, f.size))
	damaged := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader)
	switch {
	case damaged, err == nil && (agents == 0 || out.n >= f.size):
		p.noteRead(f.id, f.size)
		return 0, nil
	case err == nil && !dryRun:
		if err = replace(file, next, f); err == nil {
			packed, _ := describe(int(next.Fd()), "", unix.AT_EMPTY_PATH)
			p.noteRead(packed.id, packed.size)
		}
	}
	if err != nil {
		return 0, err
	}
	return uint64(f.size - out.n), nil
}

func (p *Pruner) copyHostsLines(ctx context.Context, out io.Writer, in io.Reader) (agents int, err error) {
	unpacked, err := gzip.NewReader(in)
	if err != nil {
		return 0, err
	}
	packed := gzip.NewWriter(out)
	var writeErr error
	err = p.newSorter().eachLine(bufio.NewReaderSize(unpacked, bufferSize), func(text []byte, isAgents bool) bool {
		if isAgents {
			agents++
		} else {
			_, writeErr = packed.Write(text)
		}
		return writeErr == nil && ctx.Err() == nil
	})
	return agents, cmp.Or(err, writeErr, ctx.Err(), packed.Close())
}

// replace puts next in the place of old, with its owner, mode and time.
func replace(old, next *os.File, f logFile) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(old.Fd()), &stat); err != nil {
		return err
	}
	self, modified := fmt.Sprintf("/proc/self/fd/%d", next.Fd()), time.Unix(stat.Mtim.Unix())
	err := cmp.Or(next.Chown(int(stat.Uid), int(stat.Gid)), next.Chmod(os.FileMode(stat.Mode).Perm()), os.Chtimes(self, modified, modified), next.Sync())
	if err != nil {
		return err
	}
	// Logrotate moves each file to the next one's name.
	if logrotateRuns() {
		return errBusy
	}
	if now, _ := describe(unix.AT_FDCWD, f.path, 0); now.id != f.id {
		return errBusy
	}
	temporary := filepath.Join(filepath.Dir(f.path), ".crater-sidecar-syslog")
	_ = unix.Unlink(temporary) // a crash may have left one
	if err := unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, temporary, unix.AT_SYMLINK_FOLLOW); err != nil {
		return err
	}
	return os.Rename(temporary, f.path)
}
