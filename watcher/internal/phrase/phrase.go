// Package phrase finds many literal phrases at once, ignoring ASCII case, at a
// speed that hardly depends on how many there are.
//
// It samples the text. A phrase of width+stride-1 bytes or more must cover one
// of the width-byte windows that start every stride bytes, so only those
// windows are hashed, and a phrase is compared only where a hash is known.
package phrase

import (
	"encoding/binary"
	"fmt"
)

const (
	// MinLength is the shortest phrase that a Set takes.
	MinLength = shortWidth + shortStride - 1
	// FastLength is the shortest phrase that costs no second pass over the text.
	FastLength = longWidth + longStride - 1

	longWidth, longStride   = 8, 4
	shortWidth, shortStride = 4, 3

	hashBits = 16
	// foldBits makes both cases of a letter hash alike. It also merges some
	// punctuation, which the final comparison tells apart.
	foldBits = 0x2020202020202020
)

// Match says that the phrase with this index starts at an offset of the text.
type Match struct{ Phrase, At int }

// Set is an immutable set of phrases, safe for concurrent use.
type Set struct {
	phrases     []string // in lower case
	long, short *index
}

type index struct {
	known   [1 << hashBits]bool
	windows map[uint64][]Match // At is the window's offset in the phrase
}

// NewSet indexes phrases.
func NewSet(phrases []string) (*Set, error) {
	s := &Set{long: &index{windows: map[uint64][]Match{}}}
	for i, p := range phrases {
		text := []byte(p)
		for j, c := range text {
			text[j] = lower(c)
		}
		s.phrases = append(s.phrases, string(text))
		switch {
		case len(text) >= FastLength:
			for at := range longStride {
				s.long.add(longWindow(text[at:]), Match{i, at})
			}
		case len(text) >= MinLength:
			if s.short == nil {
				s.short = &index{windows: map[uint64][]Match{}}
			}
			for at := range shortStride {
				s.short.add(shortWindow(text[at:]), Match{i, at})
			}
		default:
			return nil, fmt.Errorf("phrase %q is shorter than %d bytes", p, MinLength)
		}
	}
	return s, nil
}

func (x *index) add(window uint64, m Match) {
	x.known[hash(window)] = true
	x.windows[window] = append(x.windows[window], m)
}

// Find appends the occurrences of all phrases in text to found, in no
// particular order. It stops looking once found holds limit matches.
func (s *Set) Find(found []Match, text []byte, limit int) []Match {
	for at := 0; len(found) < limit; at += longStride {
		at = s.long.skip(text, at)
		if at < 0 {
			break
		}
		found = s.compare(found, text, at, s.long.windows[longWindow(text[at:])])
	}
	if s.short == nil {
		return found
	}
	for at := 0; at+shortWidth <= len(text) && len(found) < limit; at += shortStride {
		if window := shortWindow(text[at:]); s.short.known[hash(window)] {
			found = s.compare(found, text, at, s.short.windows[window])
		}
	}
	return found
}

// skip returns the first sampled offset from at whose hash is known, or -1.
// This is the hot loop: it makes no calls, so it stays in registers.
func (x *index) skip(text []byte, at int) int {
	known := &x.known
	for ; at+3*longStride+longWidth <= len(text); at += 4 * longStride {
		w := (*[3*longStride + longWidth]byte)(text[at:])
		if known[hash(longWindow(w[:]))] || known[hash(longWindow(w[longStride:]))] ||
			known[hash(longWindow(w[2*longStride:]))] || known[hash(longWindow(w[3*longStride:]))] {
			break
		}
	}
	for ; at+longWidth <= len(text); at += longStride {
		if known[hash(longWindow(text[at:]))] {
			return at
		}
	}
	return -1
}

func (s *Set) compare(found []Match, text []byte, at int, candidates []Match) []Match {
	for _, c := range candidates {
		if start := at - c.At; start >= 0 && HasPrefixFold(text[start:], s.phrases[c.Phrase]) {
			found = append(found, Match{c.Phrase, start})
		}
	}
	return found
}

// HasPrefixFold reports whether text starts with word, in either case. word is in lower case.
func HasPrefixFold(text []byte, word string) bool {
	if len(text) < len(word) {
		return false
	}
	for i := range len(word) {
		if lower(text[i]) != word[i] {
			return false
		}
	}
	return true
}

// ContainsAnyFold reports whether text has one of words, in either case. The words are in
// lower case. It suits short texts that are seldom looked at.
func ContainsAnyFold(text []byte, words []string) bool {
	for _, word := range words {
		for at := 0; at+len(word) <= len(text); at++ {
			if HasPrefixFold(text[at:], word) {
				return true
			}
		}
	}
	return false
}

func lower(c byte) byte {
	if c-'A' < 26 {
		return c | 0x20
	}
	return c
}

func longWindow(b []byte) uint64  { return binary.LittleEndian.Uint64(b) | foldBits }
func shortWindow(b []byte) uint64 { return uint64(binary.LittleEndian.Uint32(b)) | foldBits }
func hash(window uint64) uint64   { return window * 0x9E3779B97F4A7C15 >> (64 - hashBits) }
