// Package jsonlog reads and trims the files behind Docker's json-file log driver
// while the engine appends to them.
//
// A Reader covers what it has not read with an advisory lock, so that a trim can
// spare that part. The two need not be in one process.
package jsonlog

import (
	"time"

	"github.com/valyala/fastjson"
)

// maxEntry is twice the engine's 16 KiB with every byte escaped, and some.
const maxEntry = 256 << 10

// Entry is a line, or a piece of a long one. Only a line's last piece ends in a
// newline, and all pieces have the time of the first.
type Entry struct {
	At     time.Time
	Stderr bool
	Text   []byte // valid until the next entry is read
}

func parseEntry(p *fastjson.Parser, line []byte) (e Entry, ok bool) {
	v, err := p.ParseBytes(line)
	if err != nil {
		return Entry{}, false
	}
	e = Entry{Text: v.GetStringBytes("log"), Stderr: string(v.GetStringBytes("stream")) == "stderr"}
	return e, e.At.UnmarshalText(v.GetStringBytes("time")) == nil
}
