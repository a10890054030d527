package docker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/engine"
)

// A full disk tears a log: part of an entry is written, and the engine does not
// count it. An engine that follows by offset then reads every later entry from
// the wrong place, and no follower gets a line until the container restarts.
// Mending makes the file as long again as the engine believes it to be.

const (
	// mendWindow is how much of a log's end is searched for tears.
	mendWindow = 16 << 20
	// maxEntry is the engine's 16 KiB with every byte escaped, and some.
	maxEntry = 128 << 10
)

// mend repairs the agent's log once its disk has room.
func (s *sweep) mend(agent engine.Details) {
	disk, err := s.pass.Disk()
	// An engine counts a log afresh when it opens it, and with live-restore
	// nothing says when that was.
	if err != nil || disk.Full() || s.pass.DryRun || !s.opts.TrimLogs || !agent.Running ||
		!followsByOffset(s.layout.Version) || s.layout.LiveRestore || s.layout.logSize(agent) == 0 {
		return
	}
	if err := mendLog(agent.LogPath, agent.Started); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.pass.Did(incident.Action{
			Kind: incident.ContainerLog, What: "the agent's log", Error: err.Error(),
			Why: "torn by the full disk, so it cannot be followed until the agent restarts",
		})
	}
}

// mendLog removes as many bytes as were torn since the engine opened the log.
// It takes them from the start, in whole blocks, because that cannot race with
// the engine's appends; spaces, which JSON ignores, make up the difference.
func mendLog(path string, opened time.Time) error {
	f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	fd := int(f.Fd())
	if errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return nil // another prune is mending it
	}
	tears, err := findTears(f, opened)
	if err != nil || len(tears) == 0 {
		return err
	}
	var fsys unix.Statfs_t
	if err := unix.Fstatfs(fd, &fsys); err != nil {
		return err
	}
	var torn int64
	for _, t := range tears {
		torn += t.length
	}
	cut := (torn + fsys.Bsize - 1) / fsys.Bsize * fsys.Bsize
	if _, err := unix.Pwritev2(fd, [][]byte{spaces(cut - torn)}, 0, unix.RWF_APPEND); err != nil {
		return fmt.Errorf("pad %s: %w", path, err)
	}
	if err := unix.Fallocate(fd, unix.FALLOC_FL_COLLAPSE_RANGE, 0, cut); err != nil {
		return fmt.Errorf("shorten %s: %w", path, err)
	}
	// Blanking the remains lets a reader pass them, and marks them as mended.
	first := make([]byte, maxEntry)
	n, _ := f.ReadAt(first, 0) // a short log ends early
	if end := bytes.IndexByte(first[:n], '\n'); end > 0 && first[0] != 0 {
		tears = append(tears, tear{offset: cut, length: int64(end)})
	}
	for _, t := range tears {
		from := max(t.offset-cut, 0)
		if _, err := f.WriteAt(spaces(max(t.offset+t.length-cut-from, 0)), from); err != nil {
			return err
		}
	}
	return nil
}

func spaces(n int64) []byte { return bytes.Repeat([]byte{' '}, int(n)) }

// tear is the place of an entry that was written in part.
type tear struct{ offset, length int64 }

func findTears(f *os.File, opened time.Time) ([]tear, error) {
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	offset := max(stat.Size()-mendWindow, 0)
	data := make([]byte, stat.Size()-offset)
	if _, err := f.ReadAt(data, offset); err != nil {
		return nil, err
	}
	var tears []tear
	var previous []byte
	for line := range bytes.Lines(data) {
		text := bytes.TrimLeft(line, " ")
		// Quotes in a message are escaped, so only an entry or its attrs start so.
		entry, _, _ := bytes.Cut(text, []byte(`,"attrs":{"log":"`))
		length := bytes.LastIndex(entry, []byte(`{"log":"`))
		if len(text) > 0 && text[len(text)-1] != '\n' && settled(f, stat.Size()) {
			length = len(text)
		}
		if length > 0 && !loggedBefore(previous, opened) {
			tears = append(tears, tear{offset: offset + int64(len(line)-len(text)), length: int64(length)})
		}
		previous = text[max(length, 0):]
		offset += int64(len(line))
	}
	return tears, nil
}

// settled tells a torn end from a write that is under way.
func settled(f *os.File, size int64) bool {
	time.Sleep(100 * time.Millisecond)
	stat, err := f.Stat()
	return err == nil && stat.Size() == size
}

// loggedBefore is also true of what is not an entry: a tear of unknown age stays.
func loggedBefore(line []byte, t time.Time) bool {
	var entry struct {
		Time time.Time `json:"time"`
	}
	return json.Unmarshal(line, &entry) != nil || entry.Time.Before(t)
}
