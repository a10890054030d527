package prune

import "testing"

func TestAPassHurriesOnlyWhenTheCheapestBytesWouldComeTooLate(t *testing.T) {
	const gib, disk = 1 << 30, 350 << 30
	for name, c := range map[string]struct {
		room, rate float64 // in GiB, and GiB a second
		need       uint64
		want       bool
	}{
		"not filling":                 {14, 0, 35 * gib, false},
		"emptying":                    {14, -1, 35 * gib, false},
		"70 s from the limit":         {14, 0.2, 35 * gib, false},
		"25 s from the limit":         {5, 0.2, 44 * gib, true},
		"filling fast":                {14, 1.2, 35 * gib, true},
		"past the limit":              {-1, 0, 50 * gib, true},
		"past it, and little to free": {-1, 1.2, 400 << 20, false},
	} {
		if got := hurried(c.room*gib/disk, c.rate*gib/disk, c.need); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
