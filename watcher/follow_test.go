package watcher

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// follower runs Follow, and keeps what a daemon would.
type follower struct {
	t    *testing.T
	opts FollowOptions
	stop func()

	mu   sync.Mutex
	seen Update // all updates in one
	runs int    // updates since the last start
}

func follow(t *testing.T, opts FollowOptions) *follower {
	f := &follower{t: t, opts: opts}
	f.start()
	t.Cleanup(func() { f.stop() })
	return f
}

// start resumes from the last position, and waits for the source's first word.
func (f *follower) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	f.stop = func() {
		cancel()
		done.Wait()
	}
	opts := f.opts
	opts.Positions, f.runs = map[string]Position{opts.Sources[0]: f.seen.Position}, 0
	done.Go(func() {
		if err := Follow(ctx, opts, f.take); err != nil {
			f.t.Error(err)
		}
	})
	f.until("a first update", func(u Update) bool { return f.runs > 0 && u.Position != "" })
}

func (f *follower) take(u Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.runs++
	s := &f.seen
	s.Findings, s.Gaps, s.Finished = append(s.Findings, u.Findings...), append(s.Gaps, u.Gaps...), append(s.Finished, u.Finished...)
	s.Problem = u.Problem
	if u.Position != "" {
		s.Position = u.Position
	}
	if u.Workers != nil {
		s.Workers = u.Workers
	}
	if u.SandboxImage != "" {
		s.SandboxImage = u.SandboxImage
	}
}

func (f *follower) until(what string, done func(Update) bool) Update {
	f.t.Helper()
	var seen Update
	rigtest.Eventually(f.t, what, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		seen = f.seen
		return done(seen)
	})
	return seen
}

// expect waits for the last of the crates, and demands one finding for each.
func (f *follower) expect(crates ...string) Update {
	f.t.Helper()
	var got []string
	seen := f.until(fmt.Sprint(len(crates), " findings"), func(u Update) bool {
		got = nil
		for _, finding := range u.Findings {
			got = append(got, finding.Crate)
		}
		return len(got) >= len(crates) && slices.Contains(got, crates[len(crates)-1])
	})
	slices.Sort(got)
	if diff := cmp.Diff(slices.Sorted(slices.Values(crates)), got); diff != "" {
		f.t.Fatalf("findings (-want +got):\n%s", diff)
	}
	return seen
}

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	_, err = f.WriteString(text)
	check(t, err)
	check(t, f.Close())
}

func failedJob(crate string) string {
	return "[INFO] checking " + crate + " against beta for run\n[INFO] [stderr] " + noSpace + "\n"
}

func failedTask(worker int, crate string) string {
	return takes(worker, crate) + prints("stderr", dockerFull) + fails(crate, dockerFull)
}

func TestFollowFolder(t *testing.T) {
	t.Parallel()
	dir, outside := t.TempDir(), t.TempDir()
	appendTo(t, filepath.Join(dir, "old.log"), failedJob("old-1.0.0"))
	f := follow(t, FollowOptions{Sources: []string{dir}})

	appendTo(t, filepath.Join(dir, "old.log"), failedJob("appended-1.0.0"))
	appendTo(t, filepath.Join(dir, "new/deep/log.txt"), failedJob("deep-1.0.0"))
	appendTo(t, filepath.Join(dir, "binary"), "\x7fELF\x02\x01\x01"+strings.Repeat("\x00", 9)+failedJob("binary-1.0.0"))
	appendTo(t, filepath.Join(outside, "flat"), savedForms["flattened"](failedJob("flat-1.0.0")))
	check(t, os.Rename(filepath.Join(outside, "flat"), filepath.Join(dir, "flat")))
	f.expect("appended-1.0.0", "deep-1.0.0", "flat-1.0.0")

	f.stop()
	appendTo(t, filepath.Join(dir, "flat"), "\n")
	appendTo(t, filepath.Join(dir, "missed.log"), failedJob("missed-1.0.0"))
	f.start()
	f.expect("appended-1.0.0", "deep-1.0.0", "flat-1.0.0", "missed-1.0.0")
}

func TestFollowWaitsForItsFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "not/yet/agent.log")
	f := follow(t, FollowOptions{Sources: []string{path}})
	f.until("the problem", func(u Update) bool { return strings.Contains(u.Problem, "does not exist") })
	appendTo(t, path, failedTask(0, "a-1.0.0"))
	if seen := f.expect("a-1.0.0"); seen.Problem != "" || len(seen.Workers) != 1 {
		t.Errorf("problem %q, workers %v", seen.Problem, seen.Workers)
	}
}

func TestAStopBeforeAFailureIsReportedLeavesItsLogUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	appendTo(t, path, "")
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	write := sync.OnceFunc(func() { appendTo(t, path, failedJob("a")) })
	var last Update
	check(t, Follow(ctx, FollowOptions{Sources: []string{path}}, func(u Update) {
		if write(); len(u.Begun) > 0 {
			stop()
		}
		last = u
	}))
	if len(last.Findings) > 0 || !last.Unread {
		t.Errorf("the last update is %+v", last)
	}
}

func TestReadingAgainGivesTheSameIDs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := follow(t, FollowOptions{Sources: []string{filepath.Join(dir, "*.log")}})
	stored := f.until("a position", func(Update) bool { return true }).Position
	appendTo(t, filepath.Join(dir, "ignored.txt"), failedJob("ignored-1.0.0"))
	appendTo(t, filepath.Join(dir, "a.log"), failedJob("a-1.0.0"))
	f.expect("a-1.0.0")
	f.stop()
	f.seen.Position = stored
	f.start()
	if got := f.expect("a-1.0.0", "a-1.0.0").Findings; got[0].ID != got[1].ID {
		t.Errorf("IDs %s and %s", got[0].ID, got[1].ID)
	}
}

func TestFollowPipe(t *testing.T) {
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	os.Stdin = r
	f := &follower{t: t}
	var done sync.WaitGroup
	done.Go(func() { _ = Follow(t.Context(), FollowOptions{Sources: []string{"-"}}, f.take) }) // it fails only for its options
	t.Cleanup(done.Wait)
	_, err = w.WriteString(strings.TrimSuffix(failedJob("a-1.0.0"), "\n"))
	check(t, err)
	f.expect("a-1.0.0")
	_, err = w.WriteString("\n" + failedJob("b-1.0.0"))
	check(t, err)
	check(t, w.Close())
	f.until("the end", func(u Update) bool { return strings.Contains(u.Problem, "has ended") })
	f.expect("a-1.0.0", "b-1.0.0")
}
