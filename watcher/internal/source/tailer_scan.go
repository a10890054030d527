package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// settleTime is how long after a change its event has surely been gathered.
const settleTime = 2 * time.Second

func isGlob(path string) bool { return strings.ContainsAny(path, "*?[") }

func matches(pattern, path string) bool {
	ok, _ := filepath.Match(pattern, path)
	return ok || pattern == path
}

// covers reports whether path is the source or lies in it.
func (t *tailer) covers(path string) bool {
	for ; !matches(t.source, path); path = filepath.Dir(path) {
		if path == "/" {
			return false
		}
	}
	return true
}

// relevant reports whether path is in the source or a folder above it. It only reads
// t.source, so any goroutine may call it.
func (t *tailer) relevant(path string) bool {
	for above := filepath.Dir(t.source); above != "/"; above = filepath.Dir(above) {
		if matches(above, path) {
			return true
		}
	}
	return t.covers(path)
}

// visitChanged looks at a path that an event named, and reports whether that calls
// for a scan.
func (t *tailer) visitChanged(ctx context.Context, path string) (rescan bool) {
	if t.firstScan || !t.covers(path) || t.problem != nil && matches(t.source, path) {
		return true
	}
	// A folder that was moved in holds files that changed long ago.
	return !t.visit(ctx, path, true) && path == t.source
}

// scan looks at every file of the source.
func (t *tailer) scan(ctx context.Context) {
	began := time.Now()
	t.scans++
	t.problem, t.scanning = nil, true
	t.watch.beginScan()
	t.watchAbove()
	roots := []string{t.source}
	if _, err := os.Lstat(t.source); err != nil && isGlob(t.source) {
		roots, _ = filepath.Glob(t.source)
	}
	t.reading = 0
	for _, root := range roots {
		if !t.visit(ctx, root, false) && root == t.source {
			t.problem = fmt.Errorf("%s does not exist yet", root)
		}
	}
	t.scanning = false
	if ctx.Err() != nil {
		return
	}
	for _, c := range t.known {
		// A rename during the scan can hide a file from it, but not from two.
		if c.file == nil && c.lastScan < t.scans-1 && t.problem == nil {
			if c.sink != nil {
				t.finishRenamed(ctx, c)
			}
			t.drop(c, c.Path+" is gone")
		}
	}
	t.forget(began)
	t.readBefore = t.forgotten
	t.scanned, t.scanCost = time.Now(), time.Since(began)-t.reading
	if t.firstScan {
		t.firstScan = false
		t.moved()
	}
}

// watchAbove watches the folders in which the source may appear.
func (t *tailer) watchAbove() {
	for above := filepath.Dir(t.source); ; above = filepath.Dir(above) {
		if _, err := os.Stat(above); err == nil {
			t.watch.add(above)
			return
		}
		dirs, _ := filepath.Glob(above)
		for _, dir := range dirs {
			t.watch.add(dir)
		}
	}
}

// visit reads what is new in a file or a folder, and reports whether it exists.
// fromEvent says that the path has just changed, so even a file with an old time is new there.
func (t *tailer) visit(ctx context.Context, path string, fromEvent bool) bool {
	stat, err := statPath(path)
	if err != nil {
		t.noteProblem(err)
		return !errors.Is(err, fs.ErrNotExist)
	}
	switch stat.kind {
	case unix.S_IFREG:
		t.visitFile(ctx, path, stat, fromEvent)
	case unix.S_IFDIR:
		if link, err := os.Lstat(path); err == nil && link.Mode()&fs.ModeSymlink != 0 && !matches(t.source, path) {
			break // it may lead in a circle
		}
		t.watch.add(path)
		t.noteProblem(eachEntry(ctx, path, func(name string) { t.visit(ctx, name, fromEvent) }))
	default:
		if path == t.source {
			t.problem = fmt.Errorf("%s is neither a file nor a folder: pipe it to the source - instead", path)
		}
	}
	return true
}

func (t *tailer) visitFile(ctx context.Context, path string, stat fileStat, fromEvent bool) {
	c := t.known[stat.key]
	if c == nil {
		if !fromEvent && stat.changed <= t.readBefore && path != t.source || path != t.source && isRotated(path) {
			return
		}
		// An unfinished scan visits no file twice, so it can forget as it goes.
		if t.scanning && len(t.known) >= 2*maxKnown+t.tooNew {
			t.forget(time.Now())
		}
		c = &cursor{File: position.File{Key: stat.key}}
		t.known[c.Key] = c
		if t.firstScan {
			c.name, c.size, c.Written = path, stat.size, stat.written
			c.skipToEnd()
			c.release()
			if path != t.source {
				c.changed = stat.changed
			}
		}
	}
	c.name, c.lastScan = path, t.scans
	if stat.size != c.size || stat.changed != c.changed {
		began := time.Now()
		t.noteProblem(t.catchUp(ctx, c, stat))
		t.reading += time.Since(began)
	}
	if c.Binary && path == t.source {
		t.noteProblem(fmt.Errorf("%s is not plain text: only diagnose reads packed and UTF-16 logs", path))
	}
}

// forget drops the files that changed longest ago, down to maxKnown. All
// changes up to the given time must have been read.
func (t *tailer) forget(read time.Time) {
	if len(t.known) <= maxKnown+maxKnown/8 {
		t.tooNew = 0
		return
	}
	settled := read.Add(-settleTime).UnixNano()
	oldest := slices.SortedFunc(maps.Values(t.known), func(a, b *cursor) int { return cmp.Compare(a.changed, b.changed) })
	for _, c := range oldest[:len(oldest)-maxKnown] {
		// An event that still waits would have the file read again.
		if c.sink == nil && c.changed != 0 && c.changed < settled && !t.watch.waits(c.name) {
			t.forgotten = max(t.forgotten, c.changed)
			delete(t.known, c.Key)
		}
	}
	t.tooNew = len(t.known) - maxKnown
}

// noteProblem keeps the first error that is not a file's going away.
func (t *tailer) noteProblem(err error) {
	if t.problem == nil && err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, context.Canceled) {
		t.problem = err
	}
}

// eachEntry lists a folder of any size in little memory.
func eachEntry(ctx context.Context, dir string, use func(path string)) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for ctx.Err() == nil {
		entries, err := f.ReadDir(256)
		for _, entry := range entries {
			use(filepath.Join(dir, entry.Name()))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
