package workspace

// This file sees what cargo opens in cargo-home. A sandbox has it read-only, so neither
// file times nor cargo's database show that.
//
// For each dependency cargo opens its .crate file, or its checkout's .git/config, even with
// nothing to compile. No walk opens either, so measuring does not count as use.

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// maxWatches leaves most of root's inotify watches to the jobs. Checkouts beyond
	// it get theirs as others are removed.
	maxWatches = 1 << 14
	// drainEvery gathers events into few reads. The kernel queues 16,384.
	drainEvery = 20 * time.Millisecond
)

// pathKey stands for a path in the workspace. It is the same in every process.
type pathKey uint64

func keyOf(path string) pathKey {
	hash := fnv.New64a()
	hash.Write([]byte(path))
	return pathKey(hash.Sum64())
}

// moment is a time since the process started, which no change of the clock moves.
// Zero is before anything was watched.
type moment time.Duration

const never moment = math.MaxInt64

var processStart = time.Now()

func momentNow() moment { return moment(time.Since(processStart)) }

// opens records when each entry was last opened. It watches nothing until start.
type opens struct {
	mu      sync.Mutex
	file    *os.File
	fd      int
	watches map[int32]watch
	opened  map[pathKey]moment
	// overflowed is set when events were lost, until the next addWatches.
	overflowed atomic.Bool
}

// watch is on a checkout, or on a registry's folder of .crate files.
type watch struct {
	key pathKey
	// since is the time from which no open has been missed.
	since moment
}

func (o *opens) start() error {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("inotify_init", err)
	}
	file := os.NewFile(uintptr(fd), "inotify")
	raw, _ := file.SyscallConn() // only a nil file has none
	o.mu.Lock()
	defer o.mu.Unlock()
	o.file, o.fd, o.watches, o.opened = file, fd, map[int32]watch{}, map[pathKey]moment{}
	go func() {
		_ = raw.Read(func(uintptr) (done bool) { // it ends when the file is closed
			time.Sleep(drainEvery)
			o.drain()
			return false
		})
	}()
	return nil
}

func (o *opens) stop() {
	o.mu.Lock()
	file := o.file
	o.file, o.watches = nil, nil
	o.mu.Unlock()
	if file != nil {
		file.Close()
	}
}

// drain takes every queued event.
func (o *opens) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	var buffer [16 << 10]byte
	for o.file != nil {
		n, err := unix.Read(o.fd, buffer[:])
		if err != nil {
			return
		}
		for events, now := buffer[:n], momentNow(); len(events) > 0; {
			id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
			events = events[end:]
			switch {
			case mask&unix.IN_Q_OVERFLOW != 0:
				// The end of a watch may be among what was lost, so each must be found again.
				for id, w := range o.watches {
					o.watches[id] = watch{w.key, never}
				}
				o.overflowed.Store(true)
			case mask&unix.IN_IGNORED != 0:
				delete(o.watches, id)
			case mask&unix.IN_ISDIR != 0:
			case len(name) > 0:
				o.opened[keyOf(string(name))] = now
			default:
				o.opened[o.watches[id].key] = now
			}
		}
	}
}

// addWatches covers what is in cargo-home now. What it cannot list stays unwatched.
func (o *opens) addWatches(workspace string) {
	if o.overflowed.Swap(false) {
		o.mu.Lock()
		clear(o.watches)
		o.mu.Unlock()
	}
	below := func(folder string) (paths []string) {
		entries, _ := os.ReadDir(filepath.Join(workspace, folder))
		for _, e := range entries {
			if e.IsDir() {
				paths = append(paths, path.Join(folder, e.Name()))
			}
		}
		return paths
	}
	for _, registry := range below(rustwide.RegistryFiles) {
		o.add(keyOf(registry), filepath.Join(workspace, registry), maxWatches+maxSlots)
	}
	for _, repo := range below(rustwide.GitCheckouts) {
		for _, checkout := range below(repo) {
			// One that is finished and is no repository cannot be used, so any watch will do.
			if key, dir := keyOf(checkout), filepath.Join(workspace, checkout); !o.add(key, dir+"/.git/config", maxWatches) {
				o.add(key, dir+"/"+okFile, maxWatches)
			}
		}
	}
}

// add watches a file or folder, unless there are limit watches already.
func (o *opens) add(key pathKey, file string, limit int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file == nil || len(o.watches) >= limit {
		return false
	}
	id, err := unix.InotifyAddWatch(o.fd, file, unix.IN_OPEN|unix.IN_DONT_FOLLOW)
	if err == nil && o.watches[int32(id)].key != key {
		o.watches[int32(id)] = watch{key, momentNow()}
	}
	return err == nil
}

func (o *opens) forgetBefore(t moment) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.opened, func(_ pathKey, at moment) bool { return at < t })
}

// since returns what has been opened since one time, and watched without a break since another.
func (o *opens) since(openedSince, watchedSince moment) (opened, watched map[pathKey]bool) {
	o.drain()
	o.mu.Lock()
	defer o.mu.Unlock()
	opened, watched = map[pathKey]bool{}, map[pathKey]bool{}
	for key, at := range o.opened {
		if at >= openedSince {
			opened[key] = true
		}
	}
	for _, w := range o.watches {
		if w.since <= watchedSince {
			watched[w.key] = true
		}
	}
	return opened, watched
}
