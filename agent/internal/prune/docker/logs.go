package docker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/engine"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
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
}

// logs trims the oversized logs of the agent and its sandboxes, largest first.
func (r *run) logs(ctx context.Context) error {
	seen, err := r.surveyContainers(ctx, r.opts)
	if err != nil {
		return err
	}
	var logs []containerLog
	if seen.agent != nil {
		logs = append(logs, r.agentLog(seen.agent.LogPath))
	}
	for _, box := range seen.sandboxes {
		if !r.gone[box.ID] {
			logs = append(logs, containerLog{path: box.LogPath, owner: string(box.Slot), what: "the log of " + box.label(), size: r.layout.logSize(box.Details)})
		}
	}
	slices.SortStableFunc(logs, func(a, b containerLog) int { return cmp.Compare(b.size, a.size) })
	for _, log := range logs {
		r.trim(log, r.layout.Version)
	}
	return nil
}

func (r *run) agentLog(path string) containerLog {
	return containerLog{path: path, owner: r.opts.Agent, what: "the agent's log", size: r.layout.logSize(engine.Details{LogPath: path})}
}

// trimWithoutEngine trims the agent's log where it was last seen.
func (r *run) trimWithoutEngine() {
	device, err := deviceOf(r.pass.Path)
	if err != nil {
		return
	}
	known := r.memo.snapshot()
	r.layout.device = device
	r.trim(r.agentLog(known.Agent.LogPath), known.Engine)
}

// logSize is the space that a container's log takes on this filesystem. It is 0
// for any path but containers/ID/ID-json.log, so nothing else can be trimmed.
func (l layout) logSize(c engine.Details) uint64 {
	dir, name := filepath.Split(c.LogPath)
	var stat unix.Stat_t
	if name != filepath.Base(dir)+"-json.log" || unix.Lstat(c.LogPath, &stat) != nil ||
		stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Dev != l.device {
		return 0
	}
	return allocated(&stat)
}

func allocated(stat *unix.Stat_t) uint64 { return uint64(stat.Blocks) * 512 }

func (r *run) trim(log containerLog, engineVersion string) {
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
	if !r.pass.DryRun {
		var saved string
		action.Bytes, saved, err = r.free(log, int64(min(logRemnant, limit/4)), followsByOffset(engineVersion))
		switch {
		case errors.Is(err, os.ErrNotExist): // its container was removed
			return
		case err != nil:
			action.Error = err.Error()
			r.pass.RecordAction(action)
			return
		}
		action.Why += saved
	}
	r.recordRemoved(log.path, action)
}

// followsByOffset reports an engine that follows a log by counting the bytes it
// wrote. Shorten that log, and `docker logs --follow` gets no other line until
// the container restarts. Engines before version 23 notice and start again.
func followsByOffset(version string) bool {
	major, _, _ := strings.Cut(version, ".")
	n, err := strconv.Atoi(major)
	return err != nil || n >= 23
}

// free gives back a log's space. It returns the bytes freed, and a clause that says
// what became of the log's end.
func (r *run) free(log containerLog, remnant int64, keepOffsets bool) (freed uint64, saved string, err error) {
	f, err := os.OpenFile(log.path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0, "", err
	}
	defer f.Close()
	fd := int(f.Fd())
	var before, after unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return 0, "", err
	}
	end := readTail(f, before.Size)
	path, saveErr := end.save(r.opts.TailDir, log.owner, r.now())

	if keepOffsets {
		err = jsonlog.Punch(f, remnant)
		if errors.Is(err, unix.ENOSPC) && r.pass.ReleaseReserves() {
			err = jsonlog.Punch(f, remnant)
		}
	}
	// A silent follower is better than a full disk.
	if !keepOffsets || err != nil {
		if err := jsonlog.Shorten(f); err != nil {
			return 0, "", err
		}
	}
	if unix.Fstat(fd, &after) == nil {
		freed = allocated(&before) - min(allocated(&before), allocated(&after))
	}

	if saveErr != nil { // the folder may be on the disk that was full
		path, saveErr = end.save(r.opts.TailDir, log.owner, r.now())
	}
	switch {
	case saveErr != nil:
		saved = "; its end could not be saved: " + saveErr.Error()
	case path != "":
		saved = "; its end is in " + path
	}
	return freed, saved, nil
}
