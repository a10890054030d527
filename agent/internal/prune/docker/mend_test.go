package docker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestMendRestoresTheLengthThatTheEngineCounted(t *testing.T) {
	path := rigtest.Disk(t, rig.DiskOptions{}).Path("log")
	opened := time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)
	entry := func(at time.Time, attrs string) string {
		message, _ := json.Marshal(`a crate prints {"log":"` + strings.Repeat("x ", 50))
		return fmt.Sprintf(`{"log":%s,"stream":"stderr"%s,"time":%q}`+"\n", message, attrs, at.Format(time.RFC3339))
	}
	one := entry(opened.Add(time.Second), "")
	many := strings.Repeat(one, 100)
	for name, c := range map[string]struct {
		log  string
		torn int
	}{
		"whole":                {log: many},
		"a label named log":    {log: many + entry(opened, `,"attrs":{"log":"x"}`)},
		"torn at the end":      {many + one[:3], 3},
		"torn twice":           {many + one[:50] + many + one[:20] + one[:len(one)-1] + one, 70 + len(one) - 1},
		"torn by a block":      {many + `{"log":"` + strings.Repeat("x", 4088) + one, 4096},
		"torn in the last run": {log: strings.Repeat(entry(opened.Add(-time.Second), ""), 100) + one[:50] + many},
	} {
		rigtest.Check(t, os.WriteFile(path, []byte(c.log), 0o600))
		for range 2 {
			rigtest.Check(t, mendLog(path, opened))
		}
		got, err := os.ReadFile(path)
		rigtest.Check(t, err)
		if len(got) != len(c.log)-c.torn || (c.torn == 0 && string(got) != c.log) {
			t.Errorf("%s: %d bytes went, want %d", name, len(c.log)-len(got), c.torn)
		}
		for decoder := json.NewDecoder(bytes.NewReader(got)); c.torn > 0 && err == nil; {
			if err = decoder.Decode(new(struct{})); err != nil && !errors.Is(err, io.EOF) {
				t.Errorf("%s: the mended log cannot be read: %v", name, err)
			}
		}
	}
}
