package rig

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// The Rust modules that crater's lines come from.
const (
	fromWorker   = "crater::runner::worker"
	fromTest     = "crater::runner::test"
	fromUtils    = "crater::utils"
	fromUsage    = "crater::utils::disk_usage"
	fromCmd      = "rustwide::cmd"
	fromPrepare  = "rustwide::prepare"
	fromGit      = "rustwide::crates::git"
	fromRegistry = "rustwide::crates::registry"
)

// StreamLine formats one record of the agent's stream, as env_logger does.
func StreamLine(at time.Time, level, module, text string) string {
	return fmt.Sprintf("[%s %-5s %s] %s\n", at.UTC().Format(time.RFC3339), level, module, strings.ReplaceAll(text, "\n", "\n    "))
}

// jobLog writes a job's lines in both of crater's shapes. Like crater, it
// carries on when a line cannot be written.
type jobLog struct {
	live, stream io.Writer

	mu   sync.Mutex
	text strings.Builder
}

// record writes a line that belongs to the job.
func (l *jobLog) record(level, module, text string) {
	l.announce(level, module, text)
	l.raw("[" + level + "] " + text + "\n")
}

func (l *jobLog) info(module, text string) { l.record("INFO", module, text) }

// announce writes a line that only the agent's stream has.
func (l *jobLog) announce(level, module, text string) {
	if l.stream != nil {
		fmt.Fprint(l.stream, StreamLine(time.Now(), level, module, text))
	}
}

func (l *jobLog) raw(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.WriteString(text)
	if l.live != nil {
		fmt.Fprint(l.live, text)
	}
}

func (l *jobLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// failure is an error chain as anyhow prints it, outermost first.
type failure struct {
	stage    Stage
	exitCode int
	chain    []string
	// reasonInOutput is set where crater searched the command's output, and found one.
	reasonInOutput reason
	// reason is set where the kind of error gives crater one.
	reason reason
	// override is the result that crater puts in place of an error.
	override Recorded
}

func fail(stage Stage, err error) *failure {
	if err == nil {
		return nil
	}
	return &failure{stage: stage, exitCode: -1, chain: []string{rustError(err)}}
}

// because puts context in front of the chain. It passes nil through.
func (f *failure) because(context string) *failure {
	if f != nil {
		f.chain = append([]string{context}, f.chain...)
	}
	return f
}

// prefixed puts text in front of the outermost message. It passes nil through.
func (f *failure) prefixed(text string) *failure {
	if f != nil {
		f.chain[0] = text + f.chain[0]
	}
	return f
}

// anyhow is String, except that a lone cause has no number.
func (f *failure) anyhow() string {
	if len(f.chain) != 2 {
		return f.String()
	}
	return f.chain[0] + "\n\nCaused by:\n    " + strings.ReplaceAll(f.chain[1], "\n", "\n    ")
}

func (f *failure) String() string {
	s := f.chain[0]
	if len(f.chain) > 1 {
		s += "\n\nCaused by:"
	}
	for i, cause := range f.chain[1:] {
		s += fmt.Sprintf("\n    %d: %s", i, strings.ReplaceAll(cause, "\n", "\n       "))
	}
	return s
}
