// Package syslog frees the copy of the agent's output in the syslog and its rotated files. The
// agent's unit runs `docker run` attached, so each line goes to the journal, and on to rsyslog.
//
// Every other line stays, in its order. A plain file is rewritten in place, which needs no room
// and no signal to rsyslog. A packed one is replaced whole.
package syslog

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

// leastGain is the least that is worth a rewrite, after which whoever follows the file may read it again.
const leastGain = 1 << 20

// rotated matches what logrotate adds to a name: ".1", ".2.gz" or "-20260101.gz".
var rotated = regexp.MustCompile(`^([.-][\d-]+)?(\.gz)?$`)

// Pruner frees one syslog. It is safe for concurrent use, and beside other processes that do the same.
type Pruner struct {
	path string
	tags []string

	mu sync.Mutex
	// hostsOwn holds, for each file that has been read, how far it has nothing worth freeing.
	hostsOwn map[fileID]int64
}

// fileID outlasts a rotation, and differs for a new file with an old one's inode.
type fileID struct {
	device, inode uint64
	born          unix.StatxTimestamp
}

type logFile struct {
	path string
	id   fileID
	size int64
}

// New takes the path of the live file, which may be empty, and the names under which the
// agent's lines may come, beside "docker".
func New(path string, tags ...string) *Pruner {
	p := &Pruner{path: path, tags: []string{"docker"}, hostsOwn: map[fileID]int64{}}
	for _, tag := range tags {
		p.tags = append(p.tags, strings.TrimSuffix(tag, ".service"))
	}
	return p
}

func describe(dir int, path string, flags int) (logFile, bool) {
	var stat unix.Statx_t
	err := unix.Statx(dir, path, flags|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	id := fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, stat.Btime}
	// Its folder may be open to the syslog's user, who must not lead root to another file.
	return logFile{path, id, int64(stat.Size)}, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1
}

// files lists those on a device, the plain ones first, since they free most soonest.
func (p *Pruner) files(device uint64) (files []logFile) {
	if p.path == "" {
		return nil
	}
	dir, live := filepath.Split(p.path)
	entries, _ := os.ReadDir(dir) // a host need have no syslog
	for _, packed := range []bool{false, true} {
		for _, entry := range slices.Backward(entries) {
			suffix, ok := strings.CutPrefix(entry.Name(), live)
			if !ok || !rotated.MatchString(suffix) || strings.HasSuffix(suffix, ".gz") != packed {
				continue
			}
			if f, ok := describe(unix.AT_FDCWD, dir+entry.Name(), 0); ok && f.id.device == device {
				files = append(files, f)
			}
		}
	}
	return files
}

// unread returns where the part of a file begins that may hold something to free.
func (p *Pruner) unread(f logFile) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if from := p.hostsOwn[f.id]; from <= f.size {
		return from
	}
	return 0 // it has been truncated
}

func (p *Pruner) noteRead(id fileID, to int64) {
	const maxFiles = 256
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.hostsOwn) >= maxFiles {
		clear(p.hostsOwn)
	}
	p.hostsOwn[id] = to
}

// MayFree returns how many bytes on a device are not known to be the host's own.
func (p *Pruner) MayFree(device uint64) (bytes uint64) {
	for _, f := range p.files(device) {
		bytes += uint64(f.size - p.unread(f))
	}
	return bytes
}

// HasCopy reports whether the live file ends with any of the agent's lines.
func (p *Pruner) HasCopy() (bool, error) {
	const tail = 256 << 10
	file, err := os.Open(p.path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	found := false
	if err == nil {
		err = p.newSorter().eachLine(bufio.NewReaderSize(io.NewSectionReader(file, max(size-tail, 0), tail), bufferSize), func(_ []byte, agents bool) bool {
			found = agents
			return !found
		})
	}
	return found, err
}

// Prune frees the files on the pass's filesystem until the pass is done.
func (p *Pruner) Prune(ctx context.Context, pass *prune.Pass) error {
	disk, err := pass.Disk()
	if err != nil {
		return err
	}
	for _, f := range p.files(disk.Device) {
		if pass.Done() || ctx.Err() != nil {
			break
		}
		if f.size == p.unread(f) {
			continue
		}
		action := incident.Action{Kind: incident.Syslog, What: f.path, Why: "it held a copy of the agent's output; the host's own lines stay"}
		action.Bytes, err = p.free(ctx, pass, f)
		switch {
		case errors.Is(err, errBusy):
			pass.Keep(action.Kind, action.What, err.Error(), uint64(f.size))
		case err != nil && action.Bytes == 0 && !errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil:
			action.Error = err.Error()
		}
		if action.Bytes > 0 || action.Error != "" {
			pass.RecordAction(action)
		}
	}
	return nil //nolint:nilerr // a file's error is in its action
}

var errBusy = errors.New("logrotate or another prune is at work on it")

// logrotateRuns matters since lines that move would be missed by its copy or its gzip.
func logrotateRuns() bool { return len(process.Named("logrotate")) > 0 }

func (p *Pruner) free(ctx context.Context, pass *prune.Pass, f logFile) (freed uint64, err error) {
	mode := os.O_RDWR
	if pass.DryRun {
		mode = os.O_RDONLY
	}
	file, err := os.OpenFile(f.path, mode|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if !pass.DryRun && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return 0, errBusy
	}
	opened, ok := describe(int(file.Fd()), "", unix.AT_EMPTY_PATH)
	if !ok || opened.id != f.id {
		return 0, errBusy
	}
	if f.size = opened.size; strings.HasSuffix(f.path, ".gz") {
		return p.freePacked(ctx, pass, file, f)
	}
	return p.freePlain(ctx, pass, file, f)
}
