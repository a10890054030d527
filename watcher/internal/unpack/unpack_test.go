package unpack

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// Any input that is not an archive yields a log or a problem, and all of them
// are named after it.
func FuzzWalk(f *testing.F) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: "log.txt", Size: 5})
	_, _ = w.Write([]byte("text\n"))
	w.Close()
	for _, seed := range [][]byte{archive.Bytes(), zstd.EncodeTo(nil, archive.Bytes()), []byte("\x1f\x8b\x08"), []byte("\xff\xfea\x00"), []byte("a\rb\r")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var names []string
		u := Unpacker{
			Log: func(log Log) error {
				names = append(names, log.Name)
				_, err := io.Copy(io.Discard, io.LimitReader(log.Text, 1<<20))
				return err
			},
			Problem: func(name string, _ error) { names = append(names, name) },
			Stopped: func() bool { return len(names) > 100 },
		}
		u.Walk("input", bytes.NewReader(input))
		if packed := isZstd(input) || bytes.HasPrefix(input, []byte("\x1f\x8b")) || bytes.Contains(input, []byte("ustar")); len(names) == 0 && !packed {
			t.Error("neither a log nor a problem")
		}
		for _, name := range names {
			if !strings.HasPrefix(name, "input") {
				t.Errorf("named %q", name)
			}
		}
	})
}
