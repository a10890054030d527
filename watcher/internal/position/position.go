// Package position is the stored form of watcher.Position: how far a source has
// been read, and the jobs that were in progress there.
//
// Its JSON keys and names, and those of the parser's state, are a promise to every ledger. To change or add one,
// raise version and migrate the version before, as v1.go does.
package position

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

const version = 2

// ErrDamaged reports a position that no release could have written.
var ErrDamaged = errors.New("the stored position is damaged")

// Position is all that one source stores.
type Position struct {
	Version int `json:"v"`
	// Image is the last sandbox image seen.
	Image  string  `json:"image,omitempty"`
	Source *Source `json:"place"`
}

// Source is how far a source has been read. Files is nil for a container or the
// journal, and Feed is zero for files.
type Source struct {
	Feed
	// ReadBefore is a time in Unix nanoseconds. A file that is not in Files and
	// has not changed since then was read to its end.
	ReadBefore int64  `json:"horizon,omitempty"`
	Files      []File `json:"files,omitzero"`
}

// Feed is how far a container's log or the journal has been read.
type Feed struct {
	// Container is the ID of the container that is being read.
	Container string `json:"log,omitempty"`
	// At is the time of the last whole line.
	At time.Time `json:"at,omitzero"`
	// Streams holds how far a container's stdout and stderr have been read.
	Streams [2]Stream `json:"streams,omitzero"`
	// Entry is the last entry read from the log's file, if that is what was read.
	// Unlike a time, it holds when the clock steps back.
	Entry *Entry `json:"file,omitempty"`
	// Midline holds, for stdout and stderr, whether the next text may be only the
	// end of a long line, which a crate can shape like the start of the agent's.
	Midline [2]bool `json:"midline,omitzero"`
	// Ended reports that the container stopped, and its log was read to the end.
	Ended bool `json:"ended,omitempty"`
	// Cursor is the journal's name for the last whole line.
	Cursor  string  `json:"cursor,omitempty"`
	Parser  Parser  `json:"state,omitempty"`
	Retired retired `json:"parser,omitzero"`
}

// Stream is the time of the last whole line of stdout or stderr, in Unix
// nanoseconds, and how many lines had that time. With a Count of 0 it is only a
// time to start from, and with AllLines a time to start after.
type Stream struct {
	At    int64 `json:"at,omitempty"`
	Count int   `json:"count,omitempty"`
}

// AllLines is a Stream's Count when every line of its time is to be skipped.
const AllLines = -1

// Entry identifies an entry in a json-file log.
type Entry struct {
	Offset int64  `json:"offset"`
	Length int    `json:"length,omitempty"`
	Sum    uint64 `json:"sum,omitempty"`
}

// File is how far one file has been read. Its keys are short because a folder
// stores a thousand.
type File struct {
	Key string `json:"k"`
	// Offset is just past the last whole line, and Check sums the text before
	// it, or is 0 if that is not known.
	Offset int64  `json:"o,omitempty"`
	Check  uint32 `json:"c,omitempty"`
	// Midline reports that Offset is not at the start of a line after all.
	Midline bool `json:"m,omitempty"`
	Binary  bool `json:"b,omitempty"`
	// Generation counts truncations.
	Generation int `json:"g,omitempty"`
	// Written is the file's modification time when it was last read, in Unix nanoseconds.
	Written int64 `json:"w,omitempty"`
	// Path is the file's name when its parser began, and ReadAt when that last
	// had a line, in Unix seconds.
	Path    string  `json:"p,omitempty"`
	ReadAt  int64   `json:"t,omitempty"`
	Parser  Parser  `json:"state,omitempty"`
	Retired retired `json:"s,omitzero"`
}

// Parser is the JSON of all that a parser knows of one log. Package parse reads and writes it.
type Parser = json.RawMessage

// retired is the type of a key that stored positions of this version may have. Its value
// is passed over, and never written.
type retired struct{}

func (*retired) UnmarshalJSON([]byte) error { return nil }

// Encode returns the text to store.
func Encode(image string, source *Source) ([]byte, error) {
	return json.Marshal(Position{Version: version, Image: image, Source: source})
}

// Decode reads a position of this version or an earlier one. It takes no key
// that it does not know, so that nothing is half understood.
func Decode(text []byte) (Position, error) {
	var head struct {
		Version int `json:"v"`
	}
	err := json.Unmarshal(text, &head)
	switch {
	case err != nil || head.Version < 1:
		return Position{}, ErrDamaged
	case head.Version > version:
		return Position{}, fmt.Errorf("the stored position has version %d, from a later release", head.Version)
	case head.Version == 1:
		text, err = migrateV1(text)
	}
	var p Position
	// Earlier releases stored lines of logs with their secrets.
	decoder := json.NewDecoder(strings.NewReader(plaintext.HideSecrets(string(text))))
	decoder.DisallowUnknownFields()
	if err != nil || decoder.Decode(&p) != nil || p.Source == nil ||
		slices.ContainsFunc(p.Source.Files, func(f File) bool { return f.Key == "" || f.Offset < 0 }) {
		return Position{}, ErrDamaged
	}
	return p, nil
}
