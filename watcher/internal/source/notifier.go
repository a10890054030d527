package source

import (
	"sync"

	"github.com/fsnotify/fsnotify"
)

// notifier is the only user of fsnotify, which delivers no more events while an
// error, such as an overflow of the kernel's queue, waits to be received.
type notifier struct {
	watcher *fsnotify.Watcher
	done    sync.WaitGroup
}

// startNotifier calls changed, from a goroutine of its own, with each path that
// changes, and with "" when events were lost. It returns nil where inotify has run out.
func startNotifier(changed func(path string)) *notifier {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil
	}
	n := &notifier{watcher: watcher}
	n.done.Go(func() {
		for {
			var event fsnotify.Event
			var open bool
			select {
			case event, open = <-watcher.Events:
			case _, open = <-watcher.Errors:
			}
			if !open {
				return
			}
			changed(event.Name)
		}
	})
	return n
}

func (n *notifier) add(dir string) error { return n.watcher.Add(dir) }

// close waits for the last call of changed. It does nothing for nil.
func (n *notifier) close() {
	if n != nil {
		n.watcher.Close()
		n.done.Wait()
	}
}
