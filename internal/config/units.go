package config

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/mark"
)

type size struct{ Bytes uint64 }

func (s *size) UnmarshalText(text []byte) (err error) {
	s.Bytes, err = mark.ParseSize(string(text))
	return err
}

func (s size) MarshalText() ([]byte, error) { return []byte(mark.FormatSize(s.Bytes)), nil }

type duration struct{ time.Duration }

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = ParseDuration(string(text))
	return err
}

func (d duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// ParseDuration reads a span of time as the configuration writes it: Go's
// form, such as "1h30m", or days, such as "7d".
func ParseDuration(text string) (time.Duration, error) {
	s, scale := strings.ReplaceAll(text, " ", ""), 1
	if days, ok := strings.CutSuffix(s, "d"); ok {
		s, scale = days+"h", 24
	}
	d, err := time.ParseDuration(s)
	if err != nil || d < 0 || d > math.MaxInt64/time.Duration(scale) {
		return 0, fmt.Errorf(`%q is not a span of time: write a number and a unit, like "90s", "10m" or "7d"`, text)
	}
	return d * time.Duration(scale), nil
}
