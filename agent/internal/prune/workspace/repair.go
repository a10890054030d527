package workspace

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
)

const (
	// quickVerify is how long a prune may put off its first removal.
	quickVerify = 150 * time.Millisecond
	// maxUnpacked is cargo's own limit on a crate's unpacked size.
	maxUnpacked = 512 << 20
)

// markTruncated finds the .crate files that a full disk cut short, newest
// first, until ctx ends. Cargo never downloads such a file again.
func (s *sweep) markTruncated(ctx context.Context, entries []*entry, since time.Time) []*entry {
	var suspects, truncated []*entry
	for _, e := range entries {
		// One that was unpacked to the end is whole.
		if e.kind == incident.CrateFile && time.Unix(0, e.changed).After(since) && (len(e.derived) == 0 || e.derived[0].damaged) {
			suspects = append(suspects, e)
		}
	}
	slices.SortFunc(suspects, func(a, b *entry) int { return cmp.Compare(b.changed, a.changed) })
	v := verifier{buffer: bufio.NewReaderSize(nil, 32<<10)}
	for _, e := range suspects {
		if ctx.Err() != nil {
			break
		}
		dir, err := s.root.Sub(e.dir)
		if err != nil {
			continue
		}
		if file, err := dir.OpenFile(e.name); err == nil {
			if e.damaged = v.truncated(file); e.damaged {
				truncated = append(truncated, e)
			}
			file.Close()
		}
		dir.Close()
	}
	return truncated
}

// verifier keeps its buffers from one file to the next.
type verifier struct {
	buffer *bufio.Reader
	gzip   gzip.Reader
}

// truncated reports gzip data that ends early. Cargo replaces an empty file
// itself, and what is not gzip at all is no full disk's doing.
func (v *verifier) truncated(r io.Reader) bool {
	v.buffer.Reset(r)
	if magic, _ := v.buffer.Peek(2); len(magic) == 0 || string(magic) != "\x1f\x8b"[:len(magic)] {
		return false
	}
	err := v.gzip.Reset(v.buffer)
	if err == nil {
		v.gzip.Multistream(false)
		if _, err = io.Copy(io.Discard, io.LimitReader(&v.gzip, maxUnpacked)); err == nil {
			return false
		}
	}
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

// unpacked reports whether a .crate file has a finished source beside it now.
func (s *sweep) unpacked(e *entry) bool {
	dir, err := s.root.Sub(path.Join(registrySrc, path.Base(e.dir)))
	if err != nil {
		return !absent(err)
	}
	defer dir.Close()
	return !halfWritten(dir, strings.TrimSuffix(e.name, ".crate"))
}
