package jsonlog

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

// Punch frees all of a log but its last remnant bytes and what a Reader has yet
// to read. The file keeps its length and its offsets. f must be open for writing.
func Punch(f *os.File, remnant int64) error {
	from, size, err := unread(f)
	if err != nil {
		return err
	}
	end := min(from, size-remnant)
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, max(end, 1))
}

// Shorten empties a log but for what a Reader has yet to read, which moves to
// the start. Only ext4 and xfs can do that; elsewhere it all goes. f must be
// open for writing.
func Shorten(f *os.File) error {
	if from, size, err := unread(f); err == nil && from < size && collapse(f, from) {
		return nil
	}
	return f.Truncate(0)
}

// unread returns the part of a log to spare, which may be empty. A reader that
// is behind by more than half of the log is not waited for: a full disk is
// worse than a gap.
func unread(f *os.File) (from, size int64, err error) {
	from, ok := lockedFrom(f) // first, since a reader may pass an earlier size
	var stat unix.Stat_t
	err = unix.Fstat(int(f.Fd()), &stat)
	if !ok || from > stat.Size || stat.Size-from > stat.Blocks*512/2 {
		from = stat.Size
	}
	return from, stat.Size, err
}

// collapse removes what comes before the entry at from. The kernel takes whole
// blocks, and does so between two of the engine's appends. Spaces, which JSON
// ignores, cover the rest.
func collapse(f *os.File, from int64) bool {
	var fsys unix.Statfs_t
	var first [1]byte
	if _, err := f.ReadAt(first[:], from); err != nil || first[0] != '{' || unix.Fstatfs(int(f.Fd()), &fsys) != nil {
		return false
	}
	cut := from - from%fsys.Bsize
	if _, err := f.WriteAt(bytes.Repeat([]byte{' '}, int(from-cut)), cut); err != nil {
		return false
	}
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut) == nil
}
