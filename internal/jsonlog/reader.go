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
	ErrTorn = errors.New("the log has a torn or missing entry, as a full disk leaves it")
	ErrCut  = errors.New("the log was cut before all of it was read")
)

var errMoved = errors.New("the last entry that was read is no longer in its place")

// Cursor is a position in a log: the end of the entry that it describes. It holds
// none of the entry's text. One with no Length describes none, and cannot be resumed.
type Cursor struct {
	Offset int64
	Length int
	Sum    uint64
}

func (c Cursor) end() int64 { return c.Offset + int64(c.Length) }

// Reader reads a log that grows. One goroutine owns it.
type Reader struct {
	path   string
	older  int
	file   *os.File
	parser fastjson.Parser
	buffer []byte

	cursor Cursor
	rest   []byte // of the buffer; it follows cursor
	// midEntry is set while the position may be inside an entry.
	midEntry   bool
	unfinished bool
	// refusing is set once the file's end has been seen unable to grow.
	refusing bool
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

// Cursor returns the position after the last entry that Next returned or dropped.
func (r *Reader) Cursor() Cursor { return r.cursor }

// Unfinished reports, after io.EOF, that the log breaks off: it ends in a part
// of an entry, or where a full disk took no more.
func (r *Reader) Unfinished() bool { return r.unfinished || r.refusing }

// Resume goes to a position that Cursor returned, in this process or another. If it
// is in none of the log's files, Next returns ErrCut.
func (r *Reader) Resume(c Cursor) {
	if c.Offset < 0 || c.Length <= 0 || c.Length > maxEntry {
		c = Cursor{Length: 1} // matches nothing
	}
	for n := range r.older + 1 { // upward, as a file moves meanwhile
		if r.usePart(n) {
			r.seek(c)
			if !errors.Is(r.fill(), errMoved) {
				r.seek(c)
				return
			}
		}
	}
	r.usePart(0) // a trim may have moved it there
	r.seek(c)
}

// seek goes to a position in the open file.
func (r *Reader) seek(c Cursor) {
	r.cursor, r.rest, r.midEntry = c, nil, c.Length == 0 && c.Offset > 0
}

// Back goes to the nth entry from the end of the newest file, and reports
// whether that is the first that was ever logged.
func (r *Reader) Back(n int) (whole bool, err error) {
	r.usePart(0)
	end, err := r.file.Seek(0, io.SeekEnd)
	for err == nil && end > 0 {
		start := max(end-int64(len(r.buffer)), 0)
		var got int
		got, err = r.file.ReadAt(r.buffer[:end-start], start)
		if errors.Is(err, io.EOF) {
			err = nil // it is being trimmed
		}
		text := r.buffer[:got]
		for i := bytes.LastIndexByte(text, '\n'); i >= 0; i = bytes.LastIndexByte(text, '\n') {
			n--
			if n < 0 {
				r.seek(Cursor{Offset: start + int64(i) + 1})
				return false, err
			}
			text = text[:i]
		}
		if len(text) > 0 && (text[0] == 0 || start == 0 && text[0] != '{') { // an earlier trim
			r.seek(Cursor{Offset: start + 1})
			return false, err
		}
		end = start
	}
	r.seek(Cursor{})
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
		expected := r.midEntry
		r.midEntry = false
		if e, ok := parseEntry(&r.parser, line); ok {
			return e, nil
		} else if !expected {
			return Entry{}, ErrTorn
		}
	}
}

// line moves the cursor over the next line, and returns it without the padding
// that a trim leaves.
func (r *Reader) line() ([]byte, error) {
	for {
		if end := bytes.IndexByte(r.rest, '\n') + 1; end > 0 {
			line := bytes.TrimLeft(r.rest[max(end-maxEntry, 0):end], " ")
			r.cursor = Cursor{Offset: r.cursor.end() + int64(end-len(line)), Length: len(line), Sum: xxhash.Sum64(line)}
			r.rest = r.rest[end:]
			return line, nil
		}
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
}

// fill reads on from the cursor. The cursor's entry is read again in the same call,
// which proves that the rest follows it.
func (r *Reader) fill() error {
	r.rest = nil
	n, err := r.file.ReadAt(r.buffer, r.cursor.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if length := r.cursor.Length; n < length || length > 0 && xxhash.Sum64(r.buffer[:length]) != r.cursor.Sum {
		return errMoved
	}
	lockFrom(r.file, r.cursor.Offset)
	rest := r.buffer[r.cursor.Length:n]
	r.unfinished = len(bytes.TrimLeft(rest, " ")) > 0
	switch {
	case bytes.IndexByte(rest, '\n') >= 0:
		r.rest = rest
		if r.refusing {
			r.refusing = false
			return ErrTorn
		}
		return nil
	case len(rest) >= maxEntry:
		return r.skip(r.cursor.end() + int64(len(rest)))
	case n == 0 && r.cursor.Offset > 0:
		if size, err := r.file.Seek(0, io.SeekEnd); err == nil && size < r.cursor.Offset {
			return errMoved
		}
	}
	r.refusing = r.refusing || !r.unfinished && cannotGrow(r.file, r.cursor.Offset+int64(n))
	return io.EOF
}

// cannotGrow reports a file of this size that fills its last block on a full disk.
// Entries are then refused whole, so no tear shows their loss.
func cannotGrow(f *os.File, size int64) bool {
	const smallestBlock = 1024
	const unusable = 17 << 20 // ext4 shows up to 16 MiB as free that not even root gets
	var disk unix.Statfs_t
	return size%smallestBlock == 0 && unix.Fstatfs(int(f.Fd()), &disk) == nil &&
		size%disk.Bsize == 0 && int64(disk.Bfree)*disk.Bsize < unusable
}

// skip passes over what is too long to be an entry: a trim's hole, or the zeros
// that a crash leaves.
func (r *Reader) skip(to int64) error {
	if data, err := r.file.Seek(to, unix.SEEK_DATA); err == nil {
		to = data
	}
	expected := r.midEntry
	r.seek(Cursor{Offset: to})
	if !expected {
		return ErrCut
	}
	return nil
}

// relocate looks for the cursor's entry nearer the start, where a trim moves it.
// If it is gone, reading starts again with what is left.
func (r *Reader) relocate() error {
	lost := r.cursor
	r.cursor, r.rest, r.midEntry = Cursor{}, nil, true
	for lost.Length > 0 && r.cursor.Offset < lost.Offset {
		if _, err := r.line(); errors.Is(err, io.EOF) || errors.Is(err, errMoved) {
			break
		} else if err != nil {
			r.seek(lost)
			return err
		}
		if r.cursor.Length == lost.Length && r.cursor.Sum == lost.Sum {
			r.midEntry = false
			return nil
		}
	}
	r.rewind()
	return ErrCut
}
