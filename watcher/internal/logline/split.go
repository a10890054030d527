// Package logline turns the bytes of a log, however it was saved, into records:
// what was said, and whether crater or a tool said it.
package logline

import "bytes"

const (
	// MaxLine is the longest line that is read whole.
	MaxLine = 16 << 20
	// keepBuffer is the largest line buffer that outlives its line.
	keepBuffer = 64 << 10
)

// Splitter cuts a stream of bytes into lines, in bounded memory.
type Splitter struct {
	// Max is the longest line. The rest of a longer one is dropped, and never
	// passed off as the start of another line.
	Max int
	// Line gets each line without its newline, and must not keep it.
	Line func([]byte)
	// Cut counts the lines that were longer than Max.
	Cut int

	partial []byte
	pending int64
	over    bool
}

// Write never fails.
func (s *Splitter) Write(p []byte) (int, error) {
	n := len(p)
	for {
		end := bytes.IndexByte(p, '\n')
		if end < 0 {
			s.keep(p)
			return n, nil
		}
		if s.pending == 0 && end <= s.Max {
			s.Line(p[:end])
		} else {
			s.keep(p[:end])
			s.release()
		}
		p = p[end+1:]
	}
}

func (s *Splitter) keep(p []byte) {
	s.pending += int64(len(p))
	if len(s.partial) == 0 {
		// A writer without O_APPEND leaves a hole after its file is truncated.
		p = bytes.TrimLeft(p, "\x00")
	}
	if room := s.Max - len(s.partial); len(p) > room {
		p = p[:room]
		if !s.over {
			s.over = true
			s.Cut++
		}
	}
	if need := len(s.partial) + len(p); need > cap(s.partial) {
		// Doubling leaves less garbage behind than append's smaller steps.
		s.partial = append(make([]byte, 0, min(2*need, s.Max)), s.partial...)
	}
	s.partial = append(s.partial, p...)
}

func (s *Splitter) release() {
	s.Line(s.partial)
	s.Reset()
}

// Flush passes on a last line that has no newline.
func (s *Splitter) Flush() {
	if s.pending > 0 {
		s.release()
	}
}

// Reset forgets the unfinished line.
func (s *Splitter) Reset() {
	s.partial, s.pending, s.over = s.partial[:0], 0, false
	if cap(s.partial) > keepBuffer {
		s.partial = nil
	}
}

// Partial returns the unfinished line, valid until the next call.
func (s *Splitter) Partial() []byte { return s.partial }

// Pending is how many bytes were written since the last newline.
func (s *Splitter) Pending() int64 { return s.pending }
