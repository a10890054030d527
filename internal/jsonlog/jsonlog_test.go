package jsonlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// testLog appends to a file as the engine does.
type testLog struct {
	t     *testing.T
	path  string
	file  *os.File
	at    time.Time
	older int
}

func newLog(t *testing.T, dir string) *testLog {
	t.Helper()
	dir, err := os.MkdirTemp(dir, "")
	rigtest.Check(t, err)
	l := &testLog{t: t, path: filepath.Join(dir, "id-json.log"), at: time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)}
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	rigtest.Check(t, err)
	t.Cleanup(func() { l.file.Close() })
	return l
}

func (l *testLog) entry(text string) string {
	l.at = l.at.Add(time.Microsecond)
	message, _ := json.Marshal(text)
	return fmt.Sprintf(`{"log":%s,"stream":"stderr","time":%q}`+"\n", message, l.at.Format(time.RFC3339Nano))
}

func (l *testLog) raw(text string) {
	if _, err := l.file.WriteString(text); err != nil {
		l.t.Error(err)
	}
}

// say logs numbered lines of about 1 kB, and returns them.
func (l *testLog) say(from, to int) (lines []string) {
	for i := from; i < to; i++ {
		lines = append(lines, fmt.Sprintf("%d %s\n", i, strings.Repeat("x", 900+i%200)))
		l.raw(l.entry(lines[len(lines)-1]))
	}
	return lines
}

func (l *testLog) open() *Reader {
	l.t.Helper()
	r, err := Open(l.path, l.older)
	rigtest.Check(l.t, err)
	l.t.Cleanup(func() { r.Close() })
	return r
}

func (l *testLog) trim(how func(*os.File) error) {
	l.t.Helper()
	f, err := os.OpenFile(l.path, os.O_RDWR, 0)
	rigtest.Check(l.t, err)
	defer f.Close()
	rigtest.Check(l.t, how(f))
}

// drain returns the text of what is new, with errors in their place.
func drain(r *Reader) (got []string) {
	for {
		switch e, err := r.Next(); {
		case errors.Is(err, io.EOF):
			return got
		case err != nil:
			got = append(got, err.Error())
		default:
			got = append(got, string(e.Text))
		}
	}
}

func expect(t *testing.T, r *Reader, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, drain(r)); diff != "" {
		t.Fatalf("entries (-want +got):\n%.1000s", diff)
	}
}

func TestTextIsWhatWasLogged(t *testing.T) {
	l := newLog(t, t.TempDir())
	texts := []string{"plain\n", `{"log":"x","time":"2001-01-01T00:00:00Z"}` + "\n", "\x1b[1m<é\u2028😀\\\t\x00\n", strings.Repeat("\x01", 16<<10), "\n"}
	for _, text := range texts {
		l.raw(l.entry(text))
	}
	l.raw(`{"log":"out\n","stream":"stdout","attrs":{"log":"x"},"time":"2026-08-20T10:00:01.5Z"}` + "\n")
	r := l.open()
	for _, want := range texts {
		if e, err := r.Next(); err != nil || string(e.Text) != want || !e.Stderr {
			t.Errorf("got %.40q, %v; want %.40q on stderr", e.Text, err, want)
		}
	}
	if e, err := r.Next(); err != nil || string(e.Text) != "out\n" || e.Stderr || e.At.Nanosecond() != 5e8 {
		t.Errorf("got %+v, %v", e, err)
	}
}

func TestHalfWrittenEntryWaits(t *testing.T) {
	l := newLog(t, t.TempDir())
	r, entry := l.open(), l.entry("whole\n")
	l.raw(entry[:20])
	expect(t, r)
	half := r.Unfinished()
	l.raw(entry[20:])
	expect(t, r, "whole\n")
	if !half || r.Unfinished() {
		t.Errorf("Unfinished was %t, then %t", half, r.Unfinished())
	}
}

func TestEveryTearIsReportedAndPassed(t *testing.T) {
	l := newLog(t, t.TempDir())
	r := l.open()
	for cut := 1; cut < len(l.entry("torn\n"))-6; cut++ { // times differ in length
		l.raw(l.entry("torn\n")[:cut] + l.entry("glued to it\n") + l.entry("next\n"))
		expect(t, r, ErrTorn.Error(), "next\n")
	}
	l.raw(strings.Repeat("\x00", 3*maxEntry) + l.entry("after a crash\n") + l.entry("next\n"))
	expect(t, r, ErrCut.Error(), "next\n")
}

func TestLinesRefusedAtTheEndOfABlockAreReported(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	l := newLog(t, disk.Dir)
	r := l.open()
	const block = 4096
	logBlock := func() {
		l.at = l.at.Round(time.Second) // so that both entries' times are equally long
		text := strings.Repeat("x", block-len(l.entry("")))
		l.raw(l.entry(text))
		expect(t, r, text)
	}
	logBlock()
	logBlock() // with room, the end of a block means nothing

	rigtest.Check(t, disk.Fill())
	if n, err := l.file.WriteString(l.entry("refused\n")); n > 0 || err == nil {
		t.Fatalf("the full disk took %d bytes: %v", n, err)
	}
	expect(t, r)
	rigtest.Check(t, disk.Unfill())
	expect(t, r)
	next := l.entry("next\n")
	l.raw(next[:10]) // a read may catch it half written
	expect(t, r)
	l.raw(next[10:])
	expect(t, r, ErrTorn.Error(), "next\n")

	rigtest.Check(t, disk.Fill()) // the rest of the block still takes lines
	expect(t, r)
	l.raw(l.entry("fits\n"))
	expect(t, r, "fits\n")
}

func TestBack(t *testing.T) {
	l := newLog(t, t.TempDir())
	lines := l.say(0, 2000)
	for _, n := range []int{1, 700, 1990, 2000, 5000} {
		r := l.open()
		whole, err := r.Back(n)
		if err != nil || whole != (n >= len(lines)) {
			t.Errorf("Back(%d) = %t, %v", n, whole, err)
		}
		expect(t, r, lines[max(len(lines)-n, 0):]...)
	}
}

// trimRead trims what every open reader has read.
func trimRead(f *os.File) error {
	from, _ := ReadFrom(f)
	return Shorten(f, from)
}

func TestTrimSparesWhatIsUnread(t *testing.T) {
	for _, fs := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		disk := rigtest.Disk(t, rig.DiskOptions{FS: fs})
		t.Run(string(fs), func(t *testing.T) {
			l := newLog(t, disk.Dir)
			slow, fast := l.open(), l.open()
			read := l.say(0, 8000)
			expect(t, slow, read...)
			stored := slow.Cursor()
			unread := l.say(8000, 8500)
			expect(t, fast, slices.Concat(read, unread)...)

			rigtest.Check(t, l.file.Sync())
			before := rigtest.Usage(t, disk)
			rigtest.Check(t, disk.Fill())
			l.trim(trimRead)
			rigtest.Check(t, disk.Unfill())
			rigtest.Eventually(t, "the space", func() bool { return rigtest.Usage(t, disk).Free > before.Free+7*rig.MiB })

			later := l.say(8500, 8510)
			restarted, first := l.open(), l.open()
			restarted.Resume(stored)
			if text, _ := os.ReadFile(l.path); !strings.Contains(string(text[Find(l.path, stored):][:20]), `{"log":"7999 `) {
				t.Error("the stored position was not found")
			}
			expect(t, slow, slices.Concat(unread, later)...)
			expect(t, restarted, slices.Concat(unread, later)...)
			expect(t, fast, later...)
			if whole, err := first.Back(20000); whole || err != nil {
				t.Errorf("Back = %t, %v on a trimmed log", whole, err)
			}
			if got := drain(first); len(got) > len(unread)+len(later)+1 || !slices.Contains(got, unread[0]) || slices.Contains(got, ErrTorn.Error()) {
				t.Errorf("a first start read %d entries, want what the trim left and no gap", len(got))
			}
		})
	}
}

func TestTruncationIsAGapEvenIfTheLogGrowsAgain(t *testing.T) {
	l := newLog(t, t.TempDir())
	r := l.open()
	expect(t, r, l.say(0, 10)...)
	for _, n := range []int{0, 3, 50} {
		rigtest.Check(t, l.file.Truncate(0))
		expect(t, r, append([]string{ErrCut.Error()}, l.say(100, 100+n)...)...)
		expect(t, r, l.say(0, 1)...)
	}
}

func (l *testLog) rotate() {
	for n := l.older; n > 1; n-- {
		_ = os.Rename(fmt.Sprint(l.path, ".", n-1), fmt.Sprint(l.path, ".", n)) // it may not exist yet
	}
	err := errors.Join(l.file.Close(), os.Rename(l.path, l.path+".1"))
	if err == nil {
		l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err != nil {
		l.t.Error(err)
	}
}

func TestRotation(t *testing.T) {
	l := newLog(t, t.TempDir())
	l.older = 2
	rigtest.Check(t, os.WriteFile(l.path+".20260820", []byte(l.entry("a copy made by hand\n")), 0o600))
	r := l.open()
	expect(t, r, l.say(0, 5)...)
	stored, unread := r.Cursor(), l.say(5, 10)
	l.rotate()
	unread = append(unread, l.say(10, 15)...)
	l.rotate()
	unread = append(unread, l.say(15, 20)...)
	restarted, overtaken := l.open(), l.open()
	restarted.Resume(stored)
	overtaken.Resume(stored)
	expect(t, r, unread...)
	expect(t, restarted, unread...)

	l.raw(`{"log":"torn`)
	l.rotate()
	last := l.say(20, 25)
	expect(t, r, append([]string{ErrTorn.Error()}, last...)...)
	expect(t, overtaken, slices.Concat(unread[:5], []string{ErrCut.Error()}, unread[5:], []string{ErrTorn.Error()}, last)...)
	restarted = l.open()
	restarted.Resume(stored)
	expect(t, restarted, slices.Concat([]string{ErrCut.Error()}, unread[5:], []string{ErrTorn.Error()}, last)...)
	if whole, err := restarted.Back(100); whole || err != nil {
		t.Errorf("Back = %t, %v", whole, err)
	}
	expect(t, restarted, last...)
}

func TestDeletedPartIsAGap(t *testing.T) {
	l := newLog(t, t.TempDir())
	l.older = 2
	r, want := l.open(), l.say(0, 2)
	l.rotate()
	l.say(2, 4)
	l.rotate()
	want = slices.Concat(want, []string{ErrCut.Error()}, l.say(4, 6))
	rigtest.Check(t, os.Remove(l.path+".1"))
	var got []string
	rigtest.Eventually(t, "the newest file", func() bool {
		got = append(got, drain(r)...)
		return slices.Equal(got, want)
	})
}

func TestNoLineIsLostBesideRotations(t *testing.T) {
	l := newLog(t, t.TempDir())
	l.older = 100
	r, done := l.open(), make(chan []string)
	go func() {
		var said []string
		for range 100 {
			said = append(said, l.say(len(said), len(said)+3)...)
			l.rotate()
		}
		done <- said
	}()
	var want, got []string
	for want == nil {
		select {
		case want = <-done:
		default:
		}
		got = append(got, drain(r)...)
		if stored := r.Cursor(); stored.Length > 0 && len(got)%2 == 0 { // the daemon restarts
			r.Close()
			r = l.open()
			r.Resume(stored)
		}
	}
	got = append(got, drain(r)...)
	if !slices.Equal(want, got) {
		t.Errorf("read %d entries of %d", len(got), len(want))
	}
}

func TestNoLineIsLostBesideAWriterAndTrims(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{})
	l, dice := newLog(t, disk.Dir), rand.New(rand.NewPCG(1, 2))
	r := l.open()
	var want, got []string
	for range 40 {
		want = append(want, l.say(len(want), len(want)+400)...)
		got = append(got, drain(r)...)
		var racing sync.WaitGroup
		more, delay := dice.IntN(100), time.Duration(dice.IntN(500))*time.Microsecond
		racing.Go(func() { want = append(want, l.say(len(want), len(want)+more)...) })
		racing.Go(func() {
			for range 50 {
				got = append(got, drain(r)...)
			}
		})
		time.Sleep(delay)
		l.trim(trimRead)
		racing.Wait()
	}
	got = append(got, drain(r)...)
	if !slices.Equal(want, got) {
		t.Errorf("read %d entries of %d; gaps: %t", len(got), len(want), slices.Contains(got, ErrCut.Error()))
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte(`{"log":"a\n","stream":"stdout","time":"2026-08-20T10:00:00Z"}`+"\n  \x00{\"log\":\n"), int64(3), 5)
	f.Fuzz(func(t *testing.T, junk []byte, offset int64, length int) {
		l := newLog(t, t.TempDir())
		l.raw(string(junk) + "\n")
		r := l.open()
		r.Resume(Cursor{Offset: offset, Length: length})
		drain(r)
		l.at = time.Now()
		l.say(0, 1)
		last := l.say(1, 2)
		if got := drain(r); len(got) == 0 || got[len(got)-1] != last[0] {
			t.Errorf("got %.20q, want the log's last line in the end", got)
		}
	})
}
