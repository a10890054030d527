package unpack

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestNothingIsDroppedInSilence(t *testing.T) {
	pack := func(headers ...tar.Header) string {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, h := range headers {
			_ = w.WriteHeader(&h)
			_, _ = w.Write([]byte("text\n")[:h.Size])
		}
		w.Close()
		return archive.String()
	}
	a, b := tar.Header{Name: "a", Size: 5}, tar.Header{Name: "b", Size: 5}
	zst := func(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }
	zeros := strings.Repeat("\x00", 200_000)
	for name, c := range map[string]struct{ input, want string }{
		"joined archives":     {zst(pack(a)+zeros) + zst(pack(b)), "in:a=text in:b=text"},
		"cut between members": {pack(a, b)[:2*tarBlock], "in:a=text in: cut off before its end; the last member read was a"},
		"cut in the padding":  {pack(a, b)[:2*tarBlock-9], "in:a=text in: cut off before its end; the last member read was a"},
		"a hard link":         {pack(a, tar.Header{Name: "b", Typeflag: tar.TypeLink, Linkname: "a"}), "in:a=text in:b: " + errHardLink.Error()},
		"a hole":              {zeros + "text\n", "in=text"},
		"only zeros":          {zeros, "in: " + ErrBinary.Error()},
		"bzip2 -1":            {"BZh11AY&SY\x01\x02", "in: packed with bzip2: unpack it first, or use tar with gzip or zstd"},
	} {
		var got []string
		u := Unpacker{
			Log: func(log Log) error {
				text, err := io.ReadAll(log.Text)
				got = append(got, log.Name+"="+strings.TrimSpace(string(text)))
				return err
			},
			Problem: func(name string, err error) { got = append(got, name+": "+err.Error()) },
			Stopped: func() bool { return false },
		}
		u.Walk("in", strings.NewReader(c.input))
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %.200q, want %q", name, got, c.want)
		}
	}
}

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

func TestByteOrderMarkInAnyPieces(t *testing.T) {
	text := strings.Repeat("a line with é, 語 and 🦀\n", 9000)
	for name, form := range map[string]encoding.Encoding{
		"none": unicode.UTF8, "UTF-8": unicode.UTF8BOM,
		"LE": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "BE": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		saved, _ := form.NewEncoder().String(text)
		for _, input := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
			var got []byte
			u := Unpacker{
				Log: func(log Log) (err error) {
					got, err = io.ReadAll(iotest.OneByteReader(log.Text))
					return err
				},
				Problem: func(_ string, err error) { t.Errorf("%s: %v", name, err) },
				Stopped: func() bool { return false },
			}
			u.Walk("in", input)
			if string(got) != text {
				t.Errorf("%s: got %d bytes, want %d", name, len(got), len(text))
			}
		}
	}
}
