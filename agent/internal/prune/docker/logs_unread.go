package docker

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/jsonlog"
	"github.com/crater-sidecar/crater-sidecar/internal/pause"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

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
