package source

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/fsnotify/fsnotify"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// maxWatches leaves inotify's limit to the host. Further folders are polled.
	maxWatches = 4096
	// maxChanges paths may wait for a Poll. More than that call for a scan.
	maxChanges = 8192
)

// watch gathers inotify's events, or none where inotify has run out.
type watch struct {
	wake chan struct{}

	// The tailer's goroutine owns these.
	notifier  *fsnotify.Watcher // nil without inotify
	gathering sync.WaitGroup
	watches   int
	missed    bool // some folder is not watched

	mu       sync.Mutex
	changes  []string
	queued   map[string]bool
	overflow bool
}

func newWatch(relevant func(path string) bool) *watch {
	w := &watch{wake: make(chan struct{}, 1), queued: map[string]bool{}}
	if notifier, err := fsnotify.NewWatcher(); err == nil {
		w.notifier = notifier
		w.gathering.Go(func() { w.gather(notifier, relevant) })
	}
	return w
}

// gather runs until the notifier is closed. It must receive errors too, such as an overflow
// of the kernel's queue: fsnotify delivers no event while one waits.
func (w *watch) gather(notifier *fsnotify.Watcher, relevant func(path string) bool) {
	for {
		var event fsnotify.Event
		var open bool
		select {
		case event, open = <-notifier.Events:
		case _, open = <-notifier.Errors:
		}
		if !open {
			return
		}
		if event.Name == "" || relevant(event.Name) {
			w.push(event.Name)
		}
	}
}

// push notes a changed path; "" stands for events that were lost.
func (w *watch) push(path string) {
	w.mu.Lock()
	if path == "" || len(w.changes) >= maxChanges {
		w.overflow = true
	} else if !w.queued[path] {
		w.queued[path] = true
		w.changes = append(w.changes, path)
	}
	w.mu.Unlock()
	pause.Wake(w.wake)
}

// take returns the changed paths in order, and whether there were more.
func (w *watch) take() (changes []string, overflow bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes, overflow = w.changes, w.overflow
	w.changes, w.overflow = nil, false
	clear(w.queued)
	return changes, overflow
}

// waits reports whether the next take will return path, or a folder above it.
func (w *watch) waits(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.queued[path] && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return w.queued[path]
}

// beginScan says that every folder is about to be added again.
func (w *watch) beginScan() { w.watches, w.missed = 0, false }

func (w *watch) add(dir string) {
	if w.notifier == nil {
		return
	}
	w.watches++
	if w.watches > maxWatches {
		w.missed = true
	} else if err := w.notifier.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.missed = true
	}
}

// complete reports whether every change causes an event.
func (w *watch) complete() bool { return w.notifier != nil && !w.missed }

func (w *watch) close() {
	if w.notifier != nil {
		w.notifier.Close()
		w.gathering.Wait()
	}
}
