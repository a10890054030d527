package docker

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// logRemnant is how much of a log's end stays when the rest becomes a hole, for
// other followers that lag and for `docker logs --tail`.
const logRemnant = 8 << 20

// containerLog is a json-file log.
type containerLog struct {
	path string
	// owner is the container's name, or a sandbox's slot.
	owner, what string
	size        uint64
	// position is nil for a log that the daemon does not follow.
	position func(context.Context) watcher.Position
}

// logs trims the oversized logs of the agent and its sandboxes, largest first.
func (r *run) logs(ctx context.Context) error {
	seen, err := r.containers(ctx)
	if err != nil {
		return err
	}
	var logs []containerLog
	if seen.agent != nil {
		logs = append(logs, r.agentLog(seen.agent.LogPath))
	}
	for _, box := range seen.sandboxes {
		if !r.gone[box.ID] {
			logs = append(logs, containerLog{path: box.LogPath, owner: string(box.Slot), what: "the log of " + label(box), size: r.layout.logSize(box.LogPath)})
		}
	}
	slices.SortStableFunc(logs, func(a, b containerLog) int { return cmp.Compare(b.size, a.size) })
	for _, log := range logs {
		r.trim(ctx, log)
	}
	return nil
}

func (r *run) agentLog(path string) containerLog {
	return containerLog{path: path, owner: r.opts.Agent, what: "the agent's log", size: r.layout.logSize(path), position: r.opts.AgentPosition}
}

// trimWithoutEngine trims the agent's log where it was last seen.
func (r *run) trimWithoutEngine(ctx context.Context) {
	device, err := deviceOf(r.pass.Path)
	if err != nil {
		return
	}
	r.layout.device = device
	r.trim(ctx, r.agentLog(r.memo.snapshot().Agent.LogPath))
}

// logSize is the space that a container's log takes on this filesystem. It is 0
// for any path but containers/ID/ID-json.log, so nothing else can be trimmed.
func (l layout) logSize(path string) uint64 {
	dir, name := filepath.Split(path)
	var stat unix.Stat_t
	if name != filepath.Base(dir)+"-json.log" || unix.Lstat(path, &stat) != nil ||
		stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Dev != l.device {
		return 0
	}
	return allocated(&stat)
}

func allocated(stat *unix.Stat_t) uint64 { return uint64(stat.Blocks) * 512 }

func (r *run) trim(ctx context.Context, log containerLog) {
	disk, err := r.pass.Disk()
	if err != nil || r.pass.Done() || r.gone[log.path] {
		return
	}
	limit := disk.TotalBytes / 20
	if r.opts.LogLimit > 0 {
		limit = min(limit, r.opts.LogLimit)
	}
	if log.size <= limit {
		return
	}
	if !r.opts.TrimLogs {
		r.pass.Keep(incident.ContainerLog, log.what, "trim_logs is off", log.size)
		return
	}
	action := incident.Action{Kind: incident.ContainerLog, What: log.what, Why: "over the limit for a log", Bytes: log.size}
	var remnant int64
	if followsByOffset(r.memo.snapshot().Engine) {
		remnant = int64(min(logRemnant, limit/4))
	}
	err = r.free(ctx, log, &action, remnant, float64(disk.FreeBytes) < tightShare*float64(disk.TotalBytes))
	switch why, kept := errors.AsType[keptError](err); {
	case kept:
		r.pass.Keep(incident.ContainerLog, log.what, string(why), log.size)
	case errors.Is(err, os.ErrNotExist): // its container was removed
	case err != nil:
		action.Bytes, action.Error = 0, err.Error()
		r.pass.RecordAction(action)
	default:
		r.recordRemoved(log.path, action)
	}
}

// followsByOffset reports an engine that takes a log's length from the bytes that it
// wrote, until the container restarts. Shorten that log, and `docker logs --follow` gets no
// other line, while `docker logs --tail` never ends and keeps a core busy. A hole spares
// both, but stops a read from the start. No file that frees space on ext4 suits all three.
// Engines before version 23 look at the file, and so need no hole.
func followsByOffset(version string) bool {
	major, _, _ := strings.Cut(version, ".")
	n, err := strconv.Atoi(major)
	return err != nil || n >= 23
}

// keptError says why a log is not trimmed now.
type keptError string

func (k keptError) Error() string { return string(k) }

// free gives back a log's space, except in a dry run. It puts in the action how much, and
// what became of the log's end. With a remnant, at least that much stays, behind a hole.
func (r *run) free(ctx context.Context, log containerLog, action *incident.Action, remnant int64, tight bool) error {
	mode := os.O_RDWR
	if r.pass.DryRun {
		mode = os.O_RDONLY
	}
	f, err := os.OpenFile(log.path, mode|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	fd := int(f.Fd())
	// Another trim would move the lines from under the offsets found here.
	if !r.pass.DryRun && errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return keptError("another prune is trimming it")
	}
	var before, after unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return err
	}
	// Its start may be a hole, which frees nothing.
	start := max(before.Size-int64(allocated(&before)), 0)
	from := r.keepFrom(ctx, f, log, (start+before.Size)/2, tight)
	switch {
	case ctx.Err() != nil:
		return keptError("the prune was stopped")
	case from-start <= (before.Size-start)/10:
		return keptError("the daemon has not read it yet, and the disk still has room")
	case r.pass.DryRun:
		action.Bytes -= min(action.Bytes, uint64(max(before.Size-from, 0)))
		return nil
	}
	end := readTail(f, before.Size)
	path, saveErr := end.save(r.opts.TailDir, log.owner, r.now())

	if err := unix.Fstat(fd, &before); err != nil { // it has grown meanwhile
		return err
	}
	trim := jsonlog.Shorten
	if remnant > 0 {
		trim, from = jsonlog.Punch, min(from, before.Size-remnant)
	}
	err = trim(f, from)
	if errors.Is(err, unix.ENOSPC) && r.pass.ReleaseReserves() {
		err = trim(f, from)
	}
	if err != nil && tight { // a full disk is worse than any of it
		err = jsonlog.Shorten(f, math.MaxInt64)
	}
	if err = cmp.Or(err, unix.Fstat(fd, &after)); err != nil {
		return err
	}
	action.Bytes = allocated(&before) - min(allocated(&before), allocated(&after))

	if saveErr != nil { // the folder may be on the disk that was full
		path, saveErr = end.save(r.opts.TailDir, log.owner, r.now())
	}
	switch {
	case saveErr != nil:
		action.Why += "; its end could not be saved: " + saveErr.Error()
	case path != "":
		action.Why += "; its end is in " + path
	}
	return nil
}

const (
	// storeWait is how long a running daemon may take to store its position.
	storeWait = 6 * time.Second
	// tightShare is the free share of a disk below which room matters more than unread lines.
	tightShare = 0.10
)

// keepFrom returns the offset from which a trim spares a log, which is past its end if no line
// is needed. worth is the offset up to which it should get.
//
// A daemon that is stopped or killed resumes at its stored position, so that
// counts as well as what it is reading. On a tight disk each gives way in turn, and the daemon
// reports a gap if it then misses any line.
func (r *run) keepFrom(ctx context.Context, f *os.File, log containerLog, worth int64, tight bool) int64 {
	const all = math.MaxInt64
	_, running := jsonlog.ReadFrom(f)
	stored := int64(all)
	if log.position != nil && (!running || !r.pass.DryRun) {
		ctx, cancel := context.WithTimeout(ctx, storeWait)
		defer cancel()
		stored = 0
		var last watcher.Position
		for waiting := true; waiting; {
			if position := log.position(ctx); position != last {
				last, stored = position, all
				if cursor, ok := position.CursorIn(filepath.Base(filepath.Dir(log.path))); ok {
					stored = jsonlog.Find(log.path, cursor)
				}
			} else if position == "" && !running {
				stored = all // a first start begins at the end
			}
			waiting = running && stored < worth && pause.For(ctx, 100*time.Millisecond)
		}
	}
	read, running := jsonlog.ReadFrom(f)
	if !running {
		read = all
	}
	for _, from := range []int64{min(stored, read), read} {
		if from >= worth || !tight {
			return from
		}
	}
	return all
}
