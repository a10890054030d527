package source

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// Save returns what newTailer needs to carry on from here, or nil until a first
// start has found the end of every file.
func (t *tailer) Save() *position.Source {
	if t.skipping {
		return nil
	}
	s := &position.Source{ReadBefore: t.readBefore, Files: make([]position.File, 0, len(t.known))}
	for _, c := range t.known {
		if c.sink == nil {
			s.Files = append(s.Files, c.File)
		}
	}
	for _, c := range t.active {
		file := c.File
		file.ReadAt, file.Parser = max(c.read.Unix(), 0), c.sink.Save()
		s.Files = append(s.Files, file)
	}
	return s
}

func (t *tailer) restore(s *position.Source) {
	t.readBefore, t.forgotten = s.ReadBefore, s.ReadBefore
	for _, file := range s.Files {
		if t.known[file.Key] != nil {
			continue
		}
		c := &cursor{File: file}
		c.ReadAt, c.Parser = 0, nil // Save fills them in
		t.known[c.Key] = c
		if file.ReadAt > 0 {
			c.read = time.Unix(file.ReadAt, 0)
		}
		if file.Parser != nil {
			c.at, c.sink = c.Path, t.out.Begin(c.Path, c.origin(), file.Parser, true)
			t.active = append(t.active, c)
		}
	}
}

// moved says that the position has changed, at a point where it can be saved.
func (t *tailer) moved() {
	t.out.Moved()
	if t.out.Full() {
		t.out.SetUnread(true) // until the Poll ends
		t.out.Send(t.Save)
	}
}
