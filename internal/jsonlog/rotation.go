package jsonlog

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The engine rotates a log by renaming each of its files to the next number,
// the oldest first, and deleting the one that has too high a number.

// renameTime is far longer than that takes.
const renameTime = time.Second

func openPart(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("not a regular file")}
	}
	return f, nil
}

func (r *Reader) partName(n int) string {
	if n == 0 {
		return r.path
	}
	return r.path + "." + strconv.Itoa(n)
}

// parts returns the numbers of the log's files, the newest first.
func (r *Reader) parts() []int {
	numbers := []int{0}
	for n := 1; n <= r.older; n++ {
		if _, err := os.Stat(r.partName(n)); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// use goes to the start of f, which it takes over.
func (r *Reader) use(f *os.File) {
	r.file.Close()
	r.file, r.cursor, r.rest, r.stuckSince = f, Cursor{}, nil, time.Time{}
}

// usePart is use by number. It reports whether that file exists.
func (r *Reader) usePart(n int) bool {
	f, err := openPart(r.partName(n))
	if err == nil {
		r.use(f)
	}
	return err == nil
}

// rewind goes to the start of the oldest file.
func (r *Reader) rewind() {
	r.cursor, r.rest = Cursor{}, nil
	for _, n := range slices.Backward(r.parts()) {
		if r.usePart(n) {
			return
		}
	}
}

// advance goes on to the next file if this one has been rotated and read to its
// end. It returns io.EOF if there is no more to read for now.
func (r *Reader) advance() error {
	own, err := r.file.Stat()
	if err != nil {
		return err
	}
	isAt := func(n int) bool {
		info, err := os.Stat(r.partName(n))
		return err == nil && os.SameFile(own, info)
	}
	if info, err := os.Stat(r.path); err != nil || os.SameFile(own, info) {
		return io.EOF
	}
	// The engine may have written more before it let go of the file.
	if err := r.fill(); !errors.Is(err, io.EOF) {
		return err
	}
	if own.Sys().(*syscall.Stat_t).Nlink == 0 {
		r.rewind()
		r.midEntry = true
		return ErrCut
	}
	parts := r.parts()
	i := slices.IndexFunc(parts, isAt)
	if i <= 0 || parts[i-1] != parts[i]-1 {
		// Either the engine is renaming, or somebody has moved or deleted a file.
		if r.stuckSince.IsZero() {
			r.stuckSince = time.Now()
		}
		if time.Since(r.stuckSince) < renameTime || !r.usePart(parts[max(i-1, 0)]) {
			return io.EOF
		}
		return ErrCut
	}
	next, err := openPart(r.partName(parts[i-1]))
	if errors.Is(err, fs.ErrNotExist) {
		return io.EOF
	} else if err != nil {
		return err
	}
	if !isAt(parts[i]) {
		next.Close()
		return io.EOF
	}
	r.use(next)
	if r.unfinished {
		return ErrTorn
	}
	return nil
}
