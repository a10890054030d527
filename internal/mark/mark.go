// Package mark reads and writes the levels and sizes that an operator sets for a disk.
package mark

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Mark is a level on a disk: a share in use, or an amount of free space.
type Mark struct {
	used float64 // share in use, in (0, 1]; 0 when free is set
	free uint64
}

// Percent returns the mark at which p percent of a disk is in use.
func Percent(p float64) Mark { return Mark{used: p / 100} }

// Free returns the mark at which a disk has the given bytes left.
func Free(bytes uint64) Mark { return Mark{free: bytes} }

// UnmarshalText reads "75%" or "20GiB free".
func (m *Mark) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if number, ok := strings.CutSuffix(s, "%"); ok {
		p, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(p > 0 && p <= 100) {
			return fmt.Errorf(`%q is not a share of a disk: write a number above 0 and up to 100, like "75%%"`, s)
		}
		*m = Percent(p)
		return nil
	}
	if size, ok := strings.CutSuffix(strings.ToLower(s), "free"); ok {
		if free, err := ParseSize(size); err == nil && free > 0 {
			*m = Mark{free: free}
			return nil
		}
	}
	return fmt.Errorf(`%q is not a mark: write the share in use, like "75%%", or the space left, like "20GiB free"`, s)
}

// MarshalText is the inverse of UnmarshalText.
func (m Mark) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

func (m Mark) String() string {
	if m.free > 0 {
		return FormatSize(m.free) + " free"
	}
	return strconv.FormatFloat(math.Round(m.used*1e6)/1e4, 'f', -1, 64) + "%"
}

// Above reports whether m is a fuller level than other on every disk. Marks
// of different kinds compare only on a given disk, and report false.
func (m Mark) Above(other Mark) bool {
	if m.free > 0 && other.free > 0 {
		return m.free < other.free
	}
	return m.free == 0 && other.free == 0 && m.used > other.used
}

// Share is the share of d in use at the mark. A mark given as free space
// applies the same share to inodes.
func (m Mark) Share(d probes.Disk) float64 {
	if m.free == 0 || d.TotalBytes == 0 {
		return m.used
	}
	return max(0, 1-float64(m.free)/float64(d.TotalBytes))
}

// ParseSize reads a size such as "64MiB", "1.5 GB" or "0".
func ParseSize(s string) (uint64, error) {
	s = strings.TrimSpace(s)
	size, err := humanize.ParseBytes(s)
	// humanize drops commas, which would read "1,5GiB" as 15 GiB.
	if err != nil || strings.Contains(s, ",") || size > math.MaxInt64 {
		return 0, fmt.Errorf(`%q is not a size: write a number and a unit, like "64MiB" or "1.5GB"`, s)
	}
	return size, nil
}

// FormatSize writes a size that ParseSize reads back exactly.
func FormatSize(size uint64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	unit := 0
	for size > 0 && size%1024 == 0 && unit < len(units)-1 {
		size /= 1024
		unit++
	}
	return strconv.FormatUint(size, 10) + units[unit]
}
