package jsonlog

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Find returns the offset from which a Reader that resumes at c needs the log at path.
// That is 0 if c's entry is not there.
func Find(path string, c Cursor) int64 {
	r, err := Open(path, 0)
	if err != nil {
		return 0
	}
	defer r.Close()
	r.Resume(c)
	if err = r.fill(); errors.Is(err, errMoved) {
		err = r.relocate()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return 0
	}
	return r.cursor.Offset
}

// Trimmed reports that the file being read has lost its start to a trim.
func (r *Reader) Trimmed() bool {
	var first [1]byte
	n, _ := r.file.ReadAt(first[:], 0)
	return n > 0 && first[0] != '{'
}

// notice is all that the engine can read of a log from its start once it has a hole. With no
// newline, it is no entry to a Reader.
const notice = ` {"log":"crater-sidecar has trimmed this log. Read the rest with: docker logs --tail 1000 [--follow] NAME\n","stream":"stderr"}`

// Punch frees what a log holds before an offset, and keeps its length and its offsets. f must
// be open for writing.
func Punch(f *os.File, before int64) error {
	if before <= int64(len(notice)) {
		return nil
	}
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, before)
	if err == nil {
		_, _ = f.WriteAt([]byte(notice), 0) // the room may have been taken already
	}
	return err
}

// Shorten frees what a log holds before the entry at from, or all of it if from is its
// length or more. f must be open for writing. The log then starts with a space, for Trimmed.
//
// The rest moves to the start, since the engine cannot read past a hole. Only ext4 and xfs
// can do that, so elsewhere it does as Punch does, unless there is nothing to keep.
func Shorten(f *os.File, from int64) error {
	var fsys unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &fsys); err != nil {
		return err
	}
	if size, err := f.Seek(0, io.SeekEnd); err == nil && from >= size {
		if _, err := f.WriteAt([]byte{' '}, 0); err != nil {
			return f.Truncate(0) // a full disk has no block for the start of a hole
		}
		return f.Truncate(1)
	}
	// A reader that has skipped some damage may stand in mid-entry.
	text := make([]byte, maxEntry)
	n, _ := f.ReadAt(text, from)
	from += int64(max(bytes.Index(text[:n], []byte(`{"log":`)), 0))
	cut := max(from-1, 0) / fsys.Bsize * fsys.Bsize
	if cut == 0 {
		return nil
	}
	// The kernel takes whole blocks, and does so between two of the engine's appends.
	// Spaces, which JSON ignores, cover the rest.
	_, err := f.WriteAt(bytes.Repeat([]byte{' '}, int(from-cut)), cut)
	if err == nil {
		err = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = Punch(f, cut)
	}
	return err
}
