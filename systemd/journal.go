package systemd

import (
	"bytes"
	"io"
	"log/slog"
	"os"

	"github.com/coreos/go-systemd/v22/journal"
)

// NewLogHandler returns a handler for standard error, in logfmt or JSON. When
// that is the journal, each line carries its priority and no time of its own.
func NewLogHandler(level slog.Level, asJSON bool) slog.Handler {
	toJournal, _ := journal.StderrIsJournalStream() // then it is not
	return newHandler(os.Stderr, level, asJSON, toJournal)
}

func newHandler(w io.Writer, level slog.Level, asJSON, toJournal bool) slog.Handler {
	opts := &slog.HandlerOptions{Level: level}
	if toJournal {
		w = prioritised{w}
		opts.ReplaceAttr = func(groups []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey && len(groups) == 0 {
				return slog.Attr{}
			}
			return a
		}
	}
	if asJSON {
		return slog.NewJSONHandler(w, opts)
	}
	return slog.NewTextHandler(w, opts)
}

// prioritised puts a syslog priority before each record. Without a time, a
// record starts with its level, and it comes in one write.
type prioritised struct{ w io.Writer }

func (p prioritised) Write(record []byte) (int, error) {
	head := record[:min(len(record), len(`{"level":"ERROR`))]
	prefix := "<6>"
	for level, priority := range map[string]string{"ERROR": "<3>", "WARN": "<4>", "DEBUG": "<7>"} {
		if bytes.Contains(head, []byte(level)) {
			prefix = priority
		}
	}
	if _, err := p.w.Write(append([]byte(prefix), record...)); err != nil {
		return 0, err
	}
	return len(record), nil
}
