package tree

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	listBuffer = 8 << 10
	// openLevels is how many folders one walk keeps open. Deeper than that it
	// finds its way back through "..", so no depth exhausts the descriptors.
	openLevels = 24
	// helpers is how many more goroutines may share a walk.
	helpers = 3
)

var errMoved = errors.New("a folder was moved during the walk")

// each calls visit with every name in d and its d_type, until it returns false.
func (d *Dir) each(buf []byte, visit func(name string, kind byte) bool) error {
	for {
		n, err := unix.Getdents(d.fd, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if errors.Is(err, unix.ENOENT) { // removed while open
			return nil
		}
		if n <= 0 {
			return err
		}
		// struct linux_dirent64: length at 16, type at 18, name from 19.
		for rest := buf[:n]; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[16:])]
			rest = rest[len(record):]
			name, _, _ := bytes.Cut(record[19:], []byte{0})
			if s := string(name); s != "." && s != ".." && !visit(s, record[18]) {
				return nil
			}
		}
	}
}

// visitor is what a walk does. Its methods are called from several goroutines.
type visitor interface {
	// file handles a name that the listing does not show to be a folder, and
	// returns EISDIR if it is one after all.
	file(in *Dir, name string) error
	// enter sees a folder before its contents, and says whether to visit them.
	enter(dir *Dir, stat *unix.Statx_t) bool
	// leave sees a folder's name after its contents.
	leave(in *Dir, name string) error
	// denied may make a folder readable, and says whether to try again.
	denied(in *Dir, name string) bool
}

// walk visits a tree depth first. It goes on past errors and keeps the first;
// a name that vanishes is no error.
type walk struct {
	visitor
	done   <-chan struct{}
	tokens chan struct{}

	mu  sync.Mutex
	err error
}

// level is a folder that a walk is inside.
type level struct {
	dir     Dir // its fd is -1 while closed
	name    string
	folders []string // not entered yet
	shared  []string // given to helpers
	helpers sync.WaitGroup
}

func (d *Dir) walk(ctx context.Context, name string, v visitor) error {
	w := &walk{visitor: v, done: ctx.Done(), tokens: make(chan struct{}, helpers)}
	if err := v.file(d, name); !errors.Is(err, unix.EISDIR) {
		w.fail(err)
		return w.err // a single file is never cut off
	}
	if top := w.open(d, name); top != nil {
		w.contents(top)
		w.fail(v.leave(d, name))
	}
	return cmp.Or(ctx.Err(), w.err)
}

func (w *walk) fail(err error) {
	if err == nil || errors.Is(err, unix.ENOENT) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
	}
}

func (w *walk) stopped() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (w *walk) open(in *Dir, name string) *Dir {
	dir, stat, err := in.child(name)
	if errors.Is(err, unix.EACCES) && w.denied(in, name) {
		dir, stat, err = in.child(name)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) { // swapped since the listing
		err = w.file(in, name)
	}
	if dir == nil {
		w.fail(err)
		return nil
	}
	if !w.enter(dir, stat) {
		dir.Close()
		return nil
	}
	return dir
}

// list handles the files of a folder and notes its folders.
func (w *walk) list(buf []byte, dir *Dir, name string) *level {
	l := &level{dir: *dir, name: name}
	w.fail(dir.each(buf, func(name string, kind byte) bool {
		var err error = unix.EISDIR
		if kind != unix.DT_DIR {
			err = w.file(dir, name)
		}
		if errors.Is(err, unix.EISDIR) {
			l.folders = append(l.folders, name)
		} else {
			w.fail(err)
		}
		return !w.stopped()
	}))
	return l
}

// contents visits everything below top, and closes it.
func (w *walk) contents(top *Dir) {
	buf := make([]byte, listBuffer)
	stack := []*level{w.list(buf, top, "")}
	for len(stack) > 0 {
		l := stack[len(stack)-1]
		if n := len(l.folders); n > 0 && l.dir.fd >= 0 && !w.stopped() {
			name := l.folders[n-1]
			l.folders = l.folders[:n-1]
			dir := w.open(&l.dir, name)
			if dir == nil || (n > 1 && w.share(l, dir, name)) {
				continue
			}
			stack = append(stack, w.list(buf, dir, name))
			if far := len(stack) - 1 - openLevels; far >= 0 && stack[far].dir.fd >= 0 {
				stack[far].dir.Close()
				stack[far].dir.fd = -1
			}
			continue
		}
		stack = stack[:len(stack)-1]
		l.helpers.Wait()
		if l.dir.fd < 0 { // the way back was lost
			continue
		}
		for _, name := range l.shared {
			w.fail(w.leave(&l.dir, name))
		}
		if len(stack) > 0 {
			if parent := &stack[len(stack)-1].dir; w.reopen(parent, &l.dir) {
				w.fail(w.leave(parent, l.name))
			}
		}
		l.dir.Close()
	}
}

// share gives a folder to a helper, if one is free.
func (w *walk) share(l *level, dir *Dir, name string) bool {
	select {
	case w.tokens <- struct{}{}:
	default:
		return false
	}
	l.shared = append(l.shared, name)
	l.helpers.Go(func() {
		w.contents(dir)
		<-w.tokens
	})
	return true
}

// reopen opens a closed parent through its child, unless ".." now leads
// somewhere else.
func (w *walk) reopen(parent, child *Dir) bool {
	if parent.fd >= 0 {
		return true
	}
	fd, err := unix.Openat(child.fd, "..", dirFlags, 0)
	if err != nil {
		w.fail(err)
		return false
	}
	if id, _, err := identify(fd); err != nil || id.device != parent.id.device || id.inode != parent.id.inode {
		unix.Close(fd)
		w.fail(errMoved)
		return false
	}
	parent.fd = fd
	return true
}
