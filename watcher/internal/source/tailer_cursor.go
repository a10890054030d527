package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/unpack"
)

// checkBytes is how much text before an offset must be unchanged for the
// offset to hold.
const checkBytes = 1024

// backlogSize is how much unread text shows that the tailer has fallen behind.
const backlogSize = 1 << 20

// cursor is how far one file has been read.
type cursor struct {
	position.File

	name          string // its name when last seen
	size, changed int64  // as last read
	lastScan      int    // the last scan that saw it
	lastRead      time.Time
	file          *os.File
	sink          Sink
	ticksToPeek   int
}

func (c *cursor) origin() string { return fmt.Sprintf("%s/%d/%d", c.Key, c.Generation, c.Offset) }

func (c *cursor) release() {
	if c.file != nil {
		c.file.Close()
		c.file = nil
	}
}

// open opens c's file, unless another has taken its name.
func (c *cursor) open() error {
	if c.file != nil {
		return nil
	}
	f, stat, err := openFile(c.name)
	if err != nil {
		return err
	}
	if stat.key != c.Key {
		f.Close()
		return fs.ErrNotExist
	}
	c.file = f
	return nil
}

// checksum sums the text before an offset. It is 0 only if f is shorter than that.
func checksum(f *os.File, offset int64) uint32 {
	var buffer [checkBytes]byte
	text := buffer[:min(offset, checkBytes)]
	if _, err := f.ReadAt(text, offset-int64(len(text))); err != nil {
		return 0
	}
	return crc32.ChecksumIEEE(text) | 1
}

// skipToEnd moves c past all that its file holds.
func (c *cursor) skipToEnd() {
	c.Offset = c.size
	if c.size == 0 || c.open() != nil {
		return
	}
	var last [1]byte
	_, err := c.file.ReadAt(last[:], c.size-1)
	c.Midline, c.Check = err == nil && last[0] != '\n', checksum(c.file, c.size)
}

// catchUp reads what is new in c's file.
func (t *tailer) catchUp(ctx context.Context, c *cursor, stat fileStat) error {
	if stat.size == c.size && stat.changed == c.changed {
		return nil
	}
	if err := c.open(); err != nil {
		return err
	}
	defer func() {
		if c.sink == nil {
			c.release()
		}
	}()
	if stat.size < c.Offset || c.Check != 0 && checksum(c.file, c.Offset) != c.Check {
		t.truncated(c)
	}
	if c.Offset == 0 && stat.size > 0 {
		c.Binary = isBinary(c.file)
		t.replaceRotated(ctx, c)
	}
	if c.Offset == 0 {
		t.checkSkipped(ctx, c)
	}
	c.size, c.changed, c.Written = stat.size, stat.changed, stat.written
	switch {
	case c.Binary:
		c.skipToEnd()
	case stat.size > c.Offset || c.name == t.source:
		t.activate(c)
		if err := t.readLines(ctx, c, c.file, stat.size); err != nil {
			c.changed = 0
			return err
		}
	}
	return nil
}

// readLines passes the whole lines of f, from c's offset up to size, to c's sink.
func (t *tailer) readLines(ctx context.Context, c *cursor, f *os.File, size int64) error {
	lines := logline.Splitter{Max: logline.MaxLine, Line: func(line []byte) {
		c.sink.Line(time.Time{}, c.indent(line))
		c.Midline = false
	}}
	for next := c.Offset; next < size; {
		if ctx.Err() != nil || size-next > backlogSize {
			t.out.SetUnread(true)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := f.ReadAt(t.buffer[:min(int64(len(t.buffer)), size-next)], next)
		_, _ = lines.Write(t.buffer[:n])
		next += int64(n)
		if next == size && lines.Pending() > logline.MaxLine {
			lines.Flush()
			c.Midline = true
		}
		c.Offset = next - lines.Pending()
		c.Check, c.lastRead, c.ticksToPeek = checksum(f, c.Offset), time.Now(), 0
		t.moved()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	if lines.Pending() > 0 {
		c.ticksToPeek = peekTicks
	}
	if lines.Cut > 0 {
		t.out.Gap(c.lastRead, fmt.Sprintf("%s has a line of more than %d MiB, which was cut", c.name, logline.MaxLine>>20))
	}
	return nil
}

// indent indents the rest of a line, so that it cannot pass for the start of one.
func (c *cursor) indent(line []byte) []byte {
	if c.Midline {
		return slices.Concat([]byte(" "), line)
	}
	return line
}

// lastLine passes c's unfinished line to use, if it has one.
func (t *tailer) lastLine(c *cursor, use func(time.Time, []byte)) {
	if c.size <= c.Offset {
		return
	}
	if c.file == nil {
		defer c.release()
	}
	if c.open() != nil {
		return
	}
	line := make([]byte, min(c.size-c.Offset, logline.MaxLine))
	if n, _ := c.file.ReadAt(line, c.Offset); n > 0 && bytes.IndexByte(line[:n], '\n') < 0 {
		use(time.Time{}, c.indent(line[:n]))
	}
}

func isBinary(f *os.File) bool {
	var head [512]byte
	n, _ := f.ReadAt(head[:], 0)
	return unpack.IsBinary(bytes.TrimLeft(head[:n], "\x00"))
}

// checkOpen reads an open file wherever it has gone, and closes it once it is
// deleted or idle.
func (t *tailer) checkOpen(ctx context.Context, c *cursor) {
	if c.file == nil {
		return
	}
	stat, err := statFile(c.file)
	if err == nil {
		err = t.catchUp(ctx, c, stat)
	}
	switch {
	case err != nil:
		t.noteProblem(err)
		c.release()
	case stat.deleted:
		t.drop(c, c.name+" was deleted")
	case c.Path != t.source && time.Since(c.lastRead) > openTime:
		c.release()
	}
}

// drop forgets a file that is gone.
func (t *tailer) drop(c *cursor, reason string) {
	if sink := t.detach(c); sink != nil {
		if sink.Interleaved() {
			t.out.Gap(c.lastRead, reason)
		}
		sink.End()
	}
	delete(t.known, c.Key)
	t.moved()
}
