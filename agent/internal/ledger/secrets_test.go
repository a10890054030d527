package ledger

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

func TestSecretsThatAnEarlierReleaseStoredAreNotRead(t *testing.T) {
	dir := t.TempDir()
	b, _ := everything()
	const line = "failed to fetch https://bot:hunter2@example.org/a.git"
	b.Jobs[0].Evidence[0].Text, b.Incidents[0].Reason, b.Outbox[0].Event.Data.Reason = line, line, line
	open(t, dir, Limits{}).save(t, b)

	incidents, _ := readIncidents(t, dir, incident.Filter{})
	for who, read := range map[string]string{"a command": fmt.Sprint(incidents), "a daemon": fmt.Sprint(open(t, dir, Limits{}).stored)} {
		if strings.Contains(read, "hunter2") || !strings.Contains(read, "https://(hidden)@example.org/a.git") {
			t.Errorf("%s read %s", who, read)
		}
	}
}
