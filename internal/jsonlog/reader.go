package jsonlog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valyala/fastjson"
	"golang.org/x/sys/unix"
)

// Next returns these where lines are missing. Reading can go on after either,
// though the next entry may be only the end of a long line.
var (
	ErrTorn = errors.New("the log has a torn entry, as a full disk leaves it")
	ErrCut  = errors.New("the log was cut before all of it was read")
)

var errMoved = errors.New("the last entry that was read is no longer in its place")

// Mark is a place in a log: the end of the entry that it describes. It holds
// none of the entry's text. One with no Length describes none, and cannot be resumed.
type Mark struct {
	Offset int64  `json:"offset"`
	Length int    `json:"length,omitempty"`
	Sum    uint64 `json:"sum,omitempty"`
}

func (m Mark) end() int64 { return m.Offset + int64(m.Length) }

// Reader reads a log that grows. One goroutine owns it.
type Reader struct {
	path   string
	older  int
	file   *os.File
	parser fastjson.Parser
	buffer []byte

	mark Mark
	rest []byte // of the buffer; it follows mark
	// adrift is set while the place may be inside an entry.
	adrift     bool
	unfinished bool
	// stuckSince is when the file after this one was first found missing.
	stuckSince time.Time
}

// Open returns a Reader at the start of the log's oldest file. older is how
// many rotated files the engine keeps; it must not compress them.
func Open(path string, older int) (*Reader, error) {
	f, err := openPart(path)
	for try := 0; older > 0 && try < 5 && errors.Is(err, os.ErrNotExist); try++ { // it is being rotated
		time.Sleep(10 * time.Millisecond)
		f, err = openPart(path)
	}
	if err != nil {
		return nil, err
	}
	r := &Reader{path: path, older: older, file: f, buffer: make([]byte, 2*maxEntry)}
	r.rewind()
	return r, nil
}

// Close lets go of the file.
func (r *Reader) Close() error { return r.file.Close() }

// Mark returns the place after the last entry that Next returned or dropped.
func (r *Reader) Mark() Mark { return r.mark }

// Unfinished reports, after io.EOF, that the log ends in a part of an entry.
func (r *Reader) Unfinished() bool { return r.unfinished }

// Resume goes to a place that Mark returned, in this process or another. If it
// is in none of the log's files, Next returns ErrCut.
func (r *Reader) Resume(m Mark) {
	if m.Offset < 0 || m.Length <= 0 || m.Length > maxEntry {
		m = Mark{Length: 1} // matches nothing
	}
	for n := range r.older + 1 { // upward, as a file moves meanwhile
		if r.usePart(n) {
			if r.seek(m); !errors.Is(r.fill(), errMoved) {
				r.seek(m)
				return
			}
		}
	}
	r.usePart(0) // a trim may have moved it there
	r.seek(m)
}

// seek goes to a place in the open file.
func (r *Reader) seek(m Mark) {
	r.mark, r.rest, r.adrift = m, nil, m.Length == 0 && m.Offset > 0
}

// Back goes to the nth entry from the end of the newest file, and reports
// whether that is the first that was ever logged.
func (r *Reader) Back(n int) (whole bool, err error) {
	r.usePart(0)
	end, err := r.file.Seek(0, io.SeekEnd)
	for err == nil && end > 0 {
		start := max(end-int64(len(r.buffer)), 0)
		var got int
		if got, err = r.file.ReadAt(r.buffer[:end-start], start); errors.Is(err, io.EOF) {
			err = nil // it is being trimmed
		}
		text := r.buffer[:got]
		for i := bytes.LastIndexByte(text, '\n'); i >= 0; i = bytes.LastIndexByte(text, '\n') {
			if n--; n < 0 {
				r.seek(Mark{Offset: start + int64(i) + 1})
				return false, err
			}
			text = text[:i]
		}
		if len(text) > 0 && (text[0] == 0 || start == 0 && text[0] != '{') { // an earlier trim
			r.seek(Mark{Offset: start + 1})
			return false, err
		}
		end = start
	}
	r.seek(Mark{})
	return len(r.parts()) == 1, err
}

// Next returns the next whole entry, or io.EOF until the engine writes another.
func (r *Reader) Next() (Entry, error) {
	for {
		line, err := r.line()
		if err != nil {
			if errors.Is(err, io.EOF) {
				err = r.advance()
			}
			if errors.Is(err, errMoved) {
				err = r.relocate()
			}
			if err != nil {
				return Entry{}, err
			}
			continue
		}
		expected := r.adrift
		r.adrift = false
		if e, ok := parseEntry(&r.parser, line); ok {
			return e, nil
		} else if !expected {
			return Entry{}, ErrTorn
		}
	}
}

// line moves the mark over the next line, and returns it without the padding
// that a trim leaves.
func (r *Reader) line() ([]byte, error) {
	for {
		if end := bytes.IndexByte(r.rest, '\n') + 1; end > 0 {
			line := bytes.TrimLeft(r.rest[max(end-maxEntry, 0):end], " ")
			r.mark = Mark{Offset: r.mark.end() + int64(end-len(line)), Length: len(line), Sum: xxhash.Sum64(line)}
			r.rest = r.rest[end:]
			return line, nil
		}
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

// fill reads on from the mark. The marked entry is read again in the same call,
// which proves that the rest follows it.
func (r *Reader) fill() error {
	r.rest = nil
	n, err := r.file.ReadAt(r.buffer, r.mark.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if length := r.mark.Length; n < length || length > 0 && xxhash.Sum64(r.buffer[:length]) != r.mark.Sum {
		return errMoved
	}
	claim(r.file, r.mark.Offset)
	rest := r.buffer[r.mark.Length:n]
	r.unfinished = len(rest) > 0
	switch {
	case bytes.IndexByte(rest, '\n') >= 0:
		r.rest = rest
		return nil
	case len(rest) >= maxEntry:
		return r.skip(r.mark.end() + int64(len(rest)))
	case n == 0 && r.mark.Offset > 0:
		if size, err := r.file.Seek(0, io.SeekEnd); err == nil && size < r.mark.Offset {
			return errMoved
		}
	}
	return io.EOF
}

// skip passes over what is too long to be an entry: a trim's hole, or the zeros
// that a crash leaves.
func (r *Reader) skip(to int64) error {
	if data, err := r.file.Seek(to, unix.SEEK_DATA); err == nil {
		to = data
	}
	expected := r.adrift
	if r.seek(Mark{Offset: to}); !expected {
		return ErrCut
	}
	return nil
}

// relocate looks for the marked entry nearer the start, where a trim moves it.
// If it is gone, reading starts again with what is left.
func (r *Reader) relocate() error {
	lost := r.mark
	r.mark, r.rest, r.adrift = Mark{}, nil, true
	for lost.Length > 0 && r.mark.Offset < lost.Offset {
		if _, err := r.line(); errors.Is(err, io.EOF) || errors.Is(err, errMoved) {
			break
		} else if err != nil {
			r.seek(lost)
			return err
		}
		if r.mark.Length == lost.Length && r.mark.Sum == lost.Sum {
			r.adrift = false
			return nil
		}
	}
	r.rewind()
	return ErrCut
}
