package watcher

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// wantNoSecret looks for any part of a secret made of "Qz".
func wantNoSecret(t *testing.T, value any) {
	t.Helper()
	text, err := json.Marshal(value)
	check(t, err)
	if strings.Contains(string(text), "Qz") {
		t.Fatalf("a secret is in %s", text)
	}
}

func TestNoFieldHoldsASecretOfAURL(t *testing.T) {
	const start, full = "[INFO] checking a-1.0.0 against try#b for pr-1\n", "No space left on device (os error 28)"
	rules := testRules(t)
	for name, log := range map[string]string{
		"evidence":          "[ERROR] error: PAD failed to get URL\n",
		"before the phrase": "[INFO] [stderr] error: could not write URL PAD: " + full + "\n",
		"after the phrase":  "[INFO] [stderr] error: " + full + " PAD URL\n",
		"a chain's path":    "[INFO] [stderr] error: PAD failed to get URL\n[INFO] [stderr] Caused by:\n[INFO] [stderr]   " + full + "\n",
		"a git dependency":  "[INFO] [stderr]     Updating git repository `URL`\n[INFO] [stderr] error: " + full + "\n",
		"a dependency":      "[INFO] [stderr] error: could not compile `URL` (lib)\n",
		"a command":         "[INFO] running `Command { std: \"git\" \"clone\" \"URL\" }`\n[ERROR] command failed: exit status: 128\n",
	} {
		t.Run(name, func(t *testing.T) {
			for _, url := range []string{
				"https://bot:QzQzQzQz@example.org/x", "ssh://QzQzQzQz@example.org/x", "https://bot:Qz#Qz=/Qz@example.org/x",
				"https://example.org/x?v=1&token=QzQzQzQz", "https://example.org/x?sig=/QzQz/QzQz",
			} {
				for pad := 0; pad < 400; pad += 7 { // so that each cut falls inside the secret
					text := start + strings.NewReplacer("URL", url, "PAD", strings.Repeat("x", pad)).Replace(log)
					jobs, _ := diagnosePaths(t, text, "-")
					if len(jobs) != 1 {
						t.Fatalf("got %+v", jobs)
					}
					wantNoSecret(t, jobs)
					p := (&updateBuffer{rules: rules}).Begin("log", "origin", nil, false)
					for line := range strings.Lines(text) {
						p.Line(time.Time{}, []byte(strings.TrimSuffix(line, "\n")))
					}
					wantNoSecret(t, p.Save())
				}
			}
		})
	}
}

func TestASecretInAReleasedPositionIsHidden(t *testing.T) {
	text := strings.ReplaceAll(readReleased(t, "file-stream").position, `"text":"`, `"text":"https://bot:Qz@example.org https://bot:Qz… `)
	stored, err := position.Decode([]byte(text))
	if err != nil || !strings.Contains(text, "Qz") {
		t.Fatalf("%v in %s", err, text)
	}
	wantNoSecret(t, stored)
}
