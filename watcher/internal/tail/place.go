package tail

import (
	"encoding/json"
	"time"
)

type place struct {
	Horizon int64       `json:"horizon,omitempty"`
	Files   []savedFile `json:"files"`
}

type savedFile struct {
	cursor
	Read  int64           `json:"t,omitempty"`
	State json.RawMessage `json:"s,omitempty"`
}

// Place returns what New needs to carry on from here, or nil until a first
// start has found the end of every file.
func (t *Tailer) Place() json.RawMessage {
	if t.skipping {
		return nil
	}
	p := place{Horizon: t.horizon, Files: make([]savedFile, 0, len(t.known))}
	for _, c := range t.known {
		if c.parser == nil {
			p.Files = append(p.Files, savedFile{cursor: *c})
		}
	}
	for _, c := range t.active {
		p.Files = append(p.Files, savedFile{cursor: *c, Read: max(c.read.Unix(), 0), State: c.parser.Save()})
	}
	text, err := json.Marshal(p)
	if err != nil {
		return nil
	}
	return text
}

func (t *Tailer) restore(text json.RawMessage) bool {
	var p place
	if json.Unmarshal(text, &p) != nil || p.Files == nil {
		return false
	}
	t.horizon, t.forgotten = p.Horizon, p.Horizon
	for _, saved := range p.Files {
		c := &saved.cursor
		if c.Offset < 0 || t.known[c.Key] != nil {
			continue
		}
		t.known[c.Key] = c
		if saved.Read > 0 {
			c.read = time.Unix(saved.Read, 0)
		}
		if saved.State != nil {
			c.at, c.parser = c.Path, t.consumer.Open(c.Path, c.origin(), saved.State, true)
			t.active = append(t.active, c)
		}
	}
	return true
}
