package systemd

import (
	"log/slog"
	"strings"
	"testing"
)

func TestJournalGetsPrioritiesAndNoTime(t *testing.T) {
	for asJSON, want := range map[bool]string{
		false: `<7>level=DEBUG msg=a
<6>level=INFO msg=ERROR
<4>level=WARN msg="b\n<0>c"
<3>level=ERROR msg=d job.time=1
`,
		true: `<7>{"level":"DEBUG","msg":"a"}
<6>{"level":"INFO","msg":"ERROR"}
<4>{"level":"WARN","msg":"b\n<0>c"}
<3>{"level":"ERROR","msg":"d","job":{"time":1}}
`,
	} {
		var out strings.Builder
		log := slog.New(newHandler(&out, slog.LevelDebug, asJSON, true))
		log.Debug("a")
		log.Info("ERROR")
		log.Warn("b\n<0>c")
		log.WithGroup("job").Error("d", "time", 1)
		if out.String() != want {
			t.Errorf("got:\n%swant:\n%s", out.String(), want)
		}
	}
}

func TestTerminalGetsTimeAndNoPriority(t *testing.T) {
	var out strings.Builder
	log := slog.New(newHandler(&out, slog.LevelInfo, false, false))
	log.Debug("hidden")
	log.Warn("shown")
	if got := out.String(); !strings.HasPrefix(got, "time=") || !strings.HasSuffix(got, " level=WARN msg=shown\n") || strings.Contains(got, "hidden") {
		t.Errorf("got %q", got)
	}
}
