package mark

import (
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

func TestMarksReadBackAsWritten(t *testing.T) {
	for text, share := range map[string]float64{"75%": 0.75, "99.5%": 0.995, "20GiB free": 0.8, "200GiB free": 0} {
		var m Mark
		if err := m.UnmarshalText([]byte(text)); err != nil || m.String() != text || m.Share(probes.Disk{TotalBytes: 100 << 30}) != share {
			t.Errorf("%s reads as %s, share %v, error %v", text, m, m.Share(probes.Disk{TotalBytes: 100 << 30}), err)
		}
	}
	for _, text := range []string{"", "75", "0%", "101%", "NaN%", "-1%", "20GiB", "free", "1,5GiB free", "0 free"} {
		if err := new(Mark).UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), "write") {
			t.Errorf("%q gives %v, want an error with the fix", text, err)
		}
	}
}
