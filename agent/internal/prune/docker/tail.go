package docker

import (
	"bytes"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
)

// The bounds of the saved ends of logs. The size is before compression.
const (
	tailSize = 2 << 20
	maxTails = 8
)

// tailName sorts by age, and is strict because other files may share the folder.
var tailName = regexp.MustCompile(`^\d{8}T\d{6}\.\d{9}Z-.*-json\.log\.gz$`)

// tail is the last whole lines of a log.
type tail []byte

func readTail(log io.ReaderAt, size int64) tail {
	start := max(size-tailSize, 0)
	data := make([]byte, size-start)
	n, _ := log.ReadAt(data, start) // any part is worth keeping
	// An earlier trim's hole reads as zeros, which no line holds.
	hole := bytes.LastIndexByte(data[:n], 0)
	data = data[hole+1 : n]
	if start > 0 || hole >= 0 {
		data = data[bytes.IndexByte(data, '\n')+1:]
	}
	return data
}

// save writes t to a new file in dir, and removes the oldest ones. With no dir
// or no lines it does nothing.
func (t tail) save(dir, owner string, now time.Time) (path string, err error) {
	if dir == "" || len(t) == 0 {
		return "", nil
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(t)
	if err := errors.Join(err, w.Close(), os.MkdirAll(dir, 0o700)); err != nil {
		return "", err
	}
	path = filepath.Join(dir, now.UTC().Format("20060102T150405.000000000Z-")+url.PathEscape(owner)+"-json.log.gz")
	if err := os.WriteFile(path, packed.Bytes(), 0o600); err != nil {
		_ = os.Remove(path) // it may never have been made
		return "", err
	}
	// What cannot be removed now goes after the next save.
	entries, _ := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !tailName.MatchString(e.Name()) })
	for _, old := range entries[:max(len(entries)-maxTails, 0)] {
		_ = os.Remove(filepath.Join(dir, old.Name()))
	}
	return path, nil
}
