package source

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/position"
)

// recorder is an Output, and the sink of every file.
type recorder struct {
	Output // for the methods that a tailer does not call
	Sink

	t      *testing.T
	source string
	tailer *tailer
	seen   []string
	opened int
}

func (r *recorder) Begin(_, _ string, state position.Parser, _ bool) Sink {
	if state == nil {
		r.opened++
	}
	return r
}
func (r *recorder) Gap(time.Time, string)         { r.seen = append(r.seen, "GAP") }
func (r *recorder) Line(_ time.Time, text []byte) { r.seen = append(r.seen, string(text)) }
func (r *recorder) Peek(_ time.Time, text []byte) { r.seen = append(r.seen, "PEEK "+string(text)) }
func (*recorder) Save() position.Parser           { return position.Parser("{}") }
func (*recorder) Interleaved() bool               { return true }
func (*recorder) Pending() bool                   { return false }
func (*recorder) Unreported() bool                { return false }
func (*recorder) Full() bool                      { return false }
func (r *recorder) SetUnread(bool)                {}
func (*recorder) Moved()                          {}
func (*recorder) Tick()                           {}
func (*recorder) End()                            {}
func (*recorder) Lost()                           {}

func start(t *testing.T, source string) *recorder {
	r := &recorder{t: t, source: source}
	r.tailer = newTailer(source, nil, r)
	t.Cleanup(func() { r.tailer.Close() })
	r.expect()
	return r
}

// restart lets change happen while nothing follows the source.
func (r *recorder) restart(change func()) {
	stored := r.tailer.Save()
	r.tailer.Close()
	change()
	r.tailer = newTailer(r.source, stored, r)
}

// scan polls as after an overflow of inotify's queue.
func (r *recorder) scan() {
	r.tailer.watch.push("")
	r.tailer.Poll(r.t.Context())
}

func (r *recorder) expect(want ...string) {
	r.t.Helper()
	r.scan()
	if !slices.Equal(r.seen, want) {
		r.t.Fatalf("got %.200q, want %.200q", r.seen, want)
	}
	r.seen = nil
}

func write(t *testing.T, path, text string) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rigtest.Check(t, err)
	_, err = f.WriteString(text)
	rigtest.Check(t, err)
	rigtest.Check(t, f.Close())
}

func TestRotation(t *testing.T) {
	rotations := map[string]struct {
		rotate func(t *testing.T, path string)
		want   []string
	}{
		"rename":            {func(t *testing.T, path string) { rigtest.Check(t, os.Rename(path, path+".1")) }, []string{"unread", "the next file"}},
		"copy and truncate": {func(t *testing.T, path string) { copyTruncate(t, path, path+".1") }, []string{"GAP", "the next file"}},
		"truncate":          {func(t *testing.T, path string) { rigtest.Check(t, os.Truncate(path, 0)) }, []string{"GAP", "the next file"}},
	}
	for name, c := range rotations {
		for _, source := range []string{"agent.log", ".", "*.log*"} {
			for _, down := range []bool{false, true} {
				t.Run(fmt.Sprint(name, " of ", source, ", down ", down), func(t *testing.T) {
					dir := t.TempDir()
					path := filepath.Join(dir, "agent.log")
					write(t, path, "old\n")
					r := start(t, filepath.Join(dir, source))
					write(t, path, "new\n")
					r.expect("new")
					change := func() {
						write(t, path, "unread\n")
						c.rotate(t, path)
						write(t, path, "the next file\n")
					}
					if down {
						r.restart(change)
					} else {
						change()
					}
					r.expect(c.want...)
					r.expect()
					r.expect()
					if r.opened != 1 {
						t.Errorf("the stream had %d sinks", r.opened)
					}
				})
			}
		}
	}
}

// tick lets the clock that dates files move on.
func tick() { time.Sleep(20 * time.Millisecond) }

func copyTruncate(t *testing.T, path, to string) {
	t.Helper()
	text, err := os.ReadFile(path)
	rigtest.Check(t, err)
	write(t, to, string(text))
	rigtest.Check(t, os.Truncate(path, 0))
}

func TestPartThatWasNeverSeenIsAGap(t *testing.T) {
	for _, source := range []string{"agent.log", "."} {
		dir := t.TempDir()
		path := filepath.Join(dir, "agent.log")
		write(t, path+".9", "ancient\n")
		write(t, path, "old\n")
		r := start(t, filepath.Join(dir, source))
		write(t, path, "a\n")
		r.expect("a")
		r.restart(func() {
			write(t, path, "b\n")
			rigtest.Check(t, os.Rename(path, path+".2"))
			tick()
			write(t, path+".1", "rotated twice\n")
			write(t, path, "c\n")
		})
		r.expect("b", "GAP", "c")

		copyTruncate(t, path, path+".3")
		r.expect("GAP")
		r.restart(func() {
			tick()
			write(t, path, "copied from the start\n")
			copyTruncate(t, path, path+".4")
		})
		r.expect("GAP")
		write(t, path, "d\n")
		r.expect("d")
	}
}

func TestCopiesAreNotReadWhateverTheirNames(t *testing.T) {
	for _, name := range []string{"agent.log.1", "agent.1.log", "agent.log-20260820.log", "agent.log.2026-08-20-10", "agent-2026-08-20T10-00-00.000.log"} {
		dir := t.TempDir()
		path := filepath.Join(dir, "agent.log")
		write(t, path, "old\n")
		r := start(t, dir)
		write(t, path, name+"\n") // before the file has a sink
		copyTruncate(t, path, filepath.Join(dir, name))
		write(t, path, "next\n")
		r.expect("GAP", "next")
	}
}

func TestRotatingAnEmptyFileKeepsOneStream(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.log")
	write(t, path, "")
	r := start(t, path)
	for i, text := range []string{"a\n", "", "b\n", "", "", "c\n"} {
		rigtest.Check(t, os.Rename(path, fmt.Sprint(path, ".", i)))
		write(t, path, text)
		r.expect(strings.Fields(text)...)
	}
	if len(r.tailer.active) != 1 {
		t.Errorf("%d files have a sink", len(r.tailer.active))
	}
}

func TestOnlyBinaryFilesAreSkippedAndTheSourceSaysSo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.log")
	r := start(t, path)
	write(t, path, "a test prints \x00\n")
	r.expect("a test prints \x00")
	rigtest.Check(t, os.WriteFile(path, []byte("u\x00t\x00f\x00\n\x00"), 0o600))
	r.expect("GAP")
	if r.tailer.problem == nil {
		t.Error("no problem is reported")
	}
}

func TestDeletedFileIsDrainedAndClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.log")
	write(t, path, "")
	r := start(t, path)
	write(t, path, "last\nwords")
	rigtest.Check(t, os.Remove(path))
	r.expect("last", "words", "GAP")
	open, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range open {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, path) {
			t.Errorf("%s is still open", target)
		}
	}
	write(t, path, "again\n")
	r.expect("again")
}

func TestUnfinishedLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.log")
	write(t, path, "begun before ")
	r := start(t, path)
	write(t, path, "the start\nhalf")
	r.expect(" the start")
	for r.tailer.Pending() {
		r.tailer.Tick()
	}
	r.expect("PEEK half")
	r.restart(func() { write(t, path, " and half\n") })
	r.expect("half and half")

	write(t, path, strings.Repeat("x", logline.MaxLine+1))
	r.expect(strings.Repeat("x", logline.MaxLine), "GAP")
	write(t, path, "rest\nnext\n")
	r.expect(" rest", "next")
}

func TestWithoutInotify(t *testing.T) {
	dir := t.TempDir()
	r := start(t, filepath.Join(dir, "*", "log"))
	r.tailer.watch.close()
	r.tailer.watch.notifier = nil
	write(t, filepath.Join(dir, "new", "log"), "found\n")
	rigtest.Eventually(t, "polling to find the file", func() bool {
		r.tailer.Poll(t.Context())
		return len(r.seen) > 0
	})
	r.expect("found")
}

func TestManyFilesAreForgottenButNotReadAgain(t *testing.T) {
	dir := t.TempDir()
	r := start(t, dir)
	const files = 3 * maxKnown
	for i := range files {
		write(t, filepath.Join(dir, fmt.Sprint("job", i)), "line\n")
	}
	time.Sleep(settleTime)
	r.tailer.scan(t.Context()) // as a slow one does, it reads files whose events still wait
	rigtest.Eventually(t, "old files to be forgotten", func() bool {
		r.scan()
		return len(r.tailer.known) < 2*maxKnown
	})
	r.scan()
	if len(r.seen) != files || len(r.tailer.active) > maxActive {
		t.Fatalf("%d lines from %d files, with %d sinks", len(r.seen), files, len(r.tailer.active))
	}
	r.seen = nil
	r.restart(func() { write(t, filepath.Join(dir, "later"), "later\n") })
	r.expect("later")
}
