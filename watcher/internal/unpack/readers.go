package unpack

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// stickyReader repeats its first error, which bufio's Peek would use up.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

// transformReader is a transform.Reader that uses r's buffer. That one allocates
// 8 KiB for each log, which makes a report's archive a quarter slower to read.
// p must have room for a rune.
type transformReader struct {
	r *bufio.Reader
	t transform.Transformer
}

func (t transformReader) Read(p []byte) (int, error) {
	src, err := t.r.Peek(max(t.r.Buffered(), utf8.UTFMax))
	n, used, _ := t.t.Transform(p, src, err != nil) // it only asks for more text or room
	_, _ = t.r.Discard(used)
	if used < len(src) {
		err = nil // it comes again
	}
	return n, err
}

// limitedReader fails at its limit, where io.LimitedReader would just end.
type limitedReader struct {
	r    io.Reader
	left int64
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, fmt.Errorf("unpacks to more than %d GiB: the rest was not read", maxLog>>30)
	}
	n, err := l.r.Read(p)
	l.left -= int64(n)
	return n, err
}

type countingReader struct {
	r io.Reader
	n int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	return n, err
}

// skipZeros reads up to about limit zeros, and reports whether something else
// follows them.
func skipZeros(r *bufio.Reader, limit int64) (more bool, err error) {
	for limit > 0 && err == nil {
		var text []byte
		text, err = r.Peek(r.Size())
		zeros := len(text)
		if bytes.Count(text, []byte{0}) < zeros {
			zeros -= len(bytes.TrimLeft(text, "\x00"))
		}
		_, _ = r.Discard(zeros)
		if zeros < len(text) { // they are in the buffer
			return true, nil
		}
		limit -= int64(zeros)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return false, err
}

// returnsAsNewlines reads a text whose lines end in a carriage return.
type returnsAsNewlines struct{ r io.Reader }

func (c returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	for i, b := range p[:n] {
		if b == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}
