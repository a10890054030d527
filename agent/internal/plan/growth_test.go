package plan

import (
	"testing"
	"time"
)

func TestGrowthOf(t *testing.T) {
	for name, c := range map[string]struct {
		secondsAndBytes [][2]float64
		rate, grown     float64
	}{
		"one sample":              {[][2]float64{{0, 5}}, 0, 0},
		"steady":                  {[][2]float64{{0, 0}, {1, 10}, {2, 20}, {3, 30}}, 10, 30},
		"two samples far apart":   {[][2]float64{{0, 0}, {100, 1000}}, 10, 100},
		"it has stopped":          {[][2]float64{{0, 0}, {1, 50}, {2, 50}, {3, 50}}, 0, 50},
		"one large file":          {[][2]float64{{0, 0}, {1, 1}, {2, 2}, {3, 90}}, 1, 90},
		"a burst has begun":       {[][2]float64{{0, 0}, {1, 0}, {2, 0}, {2.5, 5}, {3, 10}}, 10, 10},
		"a file every 3 s":        {[][2]float64{{0, 0}, {1, 30}, {2, 30}, {3, 30}, {4, 60}}, 10, 60},
		"long ago":                {[][2]float64{{0, 0}, {1, 50}, {20, 50}}, 0, 0},
		"a removal hides no rise": {[][2]float64{{0, 100}, {1, 110}, {2, 10}, {3, 20}}, 0, 20},
	} {
		var samples []Sample
		for _, s := range c.secondsAndBytes {
			samples = append(samples, Sample{time.UnixMilli(int64(1000 * s[0])), Space{Bytes: s[1]}})
		}
		if g := GrowthOf(samples); g.Rate.Bytes != c.rate || g.Grown.Bytes != c.grown {
			t.Errorf("%s: %+v", name, g)
		}
	}
}
