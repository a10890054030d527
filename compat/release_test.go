package compat

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

var record = flag.String("record", "", "write testdata/`NAME` from this commit, and check no other release")

func recording() bool { return *record != "" }

func TestMain(m *testing.M) {
	flag.Parse()
	if recording() {
		os.Setenv("CI", "1") // a skipped test would leave the release half recorded
	}
	m.Run()
}

// release is the name of a folder in testdata.
type release string

// eachRelease runs test for every release, or for the one being recorded.
func eachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Helper()
	names := []string{*record}
	if !recording() {
		entries, err := os.ReadDir("testdata")
		rigtest.Check(t, err)
		names = nil
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	if len(names) == 0 {
		t.Fatal("testdata holds no release")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, release(name)) })
	}
}

func (r release) path(file string) string { return filepath.Join("testdata", string(r), file) }

func (r release) read(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(r.path(file))
	rigtest.Check(t, err)
	return data
}

// write refuses to replace a file, so that a failing check cannot be recorded away.
func (r release) write(t *testing.T, file string, data []byte) {
	t.Helper()
	rigtest.Check(t, os.MkdirAll(filepath.Dir(r.path(file)), 0o755))
	f, err := os.OpenFile(r.path(file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	rigtest.Check(t, err)
	_, err = f.Write(data)
	rigtest.Check(t, errors.Join(err, f.Close()))
}

func unpack(t *testing.T, path string) []byte {
	t.Helper()
	f, err := os.Open(path)
	rigtest.Check(t, err)
	defer f.Close()
	packed, err := gzip.NewReader(f)
	rigtest.Check(t, err)
	data, err := io.ReadAll(packed)
	rigtest.Check(t, err)
	return data
}

func (r release) writePacked(t *testing.T, file string, data []byte) {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	rigtest.Check(t, errors.Join(err, w.Close()))
	r.write(t, file, packed.Bytes())
}

// facts holds what is true of each name. A file has one fact a line: the name,
// a tab, and the fact.
type facts map[string][]string

func (f facts) add(name, fact string) {
	if !slices.Contains(f[name], fact) {
		f[name] = append(f[name], fact)
	}
}

func (r release) facts(t *testing.T, file string) facts {
	t.Helper()
	released := facts{}
	for line := range strings.Lines(string(r.read(t, file))) {
		name, fact, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		released.add(name, fact)
	}
	if len(released) == 0 {
		t.Fatalf("%s is empty", r.path(file))
	}
	return released
}

// check fails for each fact in the release's file that today lacks. When
// recording, it writes the file first.
func (r release) check(t *testing.T, file string, today facts) {
	t.Helper()
	if recording() {
		var text strings.Builder
		for _, name := range slices.Sorted(maps.Keys(today)) {
			for _, fact := range slices.Sorted(slices.Values(today[name])) {
				text.WriteString(name + "\t" + fact + "\n")
			}
		}
		r.write(t, file, []byte(text.String()))
	}
	released := r.facts(t, file)
	for _, name := range slices.Sorted(maps.Keys(released)) {
		if len(today[name]) == 0 {
			t.Errorf("%s is gone. Release %s had: %s", name, r, strings.Join(released[name], "; "))
			continue
		}
		for _, fact := range released[name] {
			if !slices.Contains(today[name], cmp.Or(corrected[name], fact)) {
				t.Errorf("%s has changed.\nrelease %s: %s\nnow: %s", name, r, fact, strings.Join(today[name], "; "))
			}
		}
	}
}

// corrected gives today's fact where a release's was wrong. A compiler that crashes as it asks for
// a terabyte is to blame itself, and no probe checks that.
var corrected = map[string]string{
	"an ICE: compiler-crash compiler, then an absurd allocation: out-of-memory crate": "[]",
	"an absurd allocation: out-of-memory crate, then an ICE: compiler-crash compiler": "[]",
}
