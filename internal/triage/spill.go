package triage

import (
	"encoding/json"
	"fmt"
	"os"
)

// spill keeps values in a temporary file, for a report whose crates do not fit in memory. The zero one is empty.
type spill[T any] struct {
	file *os.File
	size int64
}

// extent is where a value is.
type extent struct{ at, length int64 }

func (s *spill[T]) put(value T) (_ extent, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "crater-sidecar-triage"); err != nil {
			return extent{}, fmt.Errorf("set aside what is judged last: %w", err)
		}
		_ = os.Remove(s.file.Name()) // it then goes with the process
	}
	text, _ := json.Marshal(value) // plain data
	if _, err := s.file.Write(text); err != nil {
		return extent{}, fmt.Errorf("set aside what is judged last: %w", err)
	}
	s.size += int64(len(text))
	return extent{s.size - int64(len(text)), int64(len(text))}, nil
}

func (s *spill[T]) get(where extent) (value T, err error) {
	text := make([]byte, where.length)
	if _, err := s.file.ReadAt(text, where.at); err != nil {
		return value, err
	}
	return value, json.Unmarshal(text, &value)
}

func (s *spill[T]) close() {
	if s.file != nil {
		s.file.Close()
	}
}
