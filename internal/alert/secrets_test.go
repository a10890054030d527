package alert

import (
	"strings"
	"testing"
)

// An earlier release stored log text as it was, in queued messages and in open incidents.
func TestStoredSecretsReachNoReceiver(t *testing.T) {
	const url = "https://bot:hunter2@example.org/x?token=hunter2"
	e := opened("a")
	in, job := &e.Data, &e.Data.Jobs[0]
	in.Summary, in.Reason, in.Fence.Reason = url, url, url
	job.Crate, job.Path, job.GitDependency, job.FailedDependency, job.Evidence[0].Text = url, url, url, url, url+" https://bot:hunt…"
	for format := range protocols {
		req, err := receiver("r", format).render(Message{Event: e}, onset)
		must(t, err)
		if body := string(req.body); strings.Contains(body, "hunt") || !strings.Contains(body, "hidden") {
			t.Errorf("%s: %s", format, body)
		}
	}
}
