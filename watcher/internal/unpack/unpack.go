// Package unpack gets at the text of logs, however they were packed: gzip or
// zstd, tar, UTF-16 with a byte order mark. It goes by content, never by name.
package unpack

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxDepth counts layers of compression and tar.
	maxDepth = 4
	// maxWindow is zstd's own default limit; "zstd -19" needs 8 MiB.
	maxWindow = 128 << 20
	// maxLog bounds the text that unpacking one log may yield.
	maxLog = 32 << 30

	sniffBytes = 512
	// leastHole is more zeros than any text or packed format starts with.
	leastHole = 16
)

// ErrBinary says that an input is not text.
var ErrBinary = errors.New("binary data, not a log: skipped")

// Log is one text inside an input.
type Log struct {
	// Name is the input's, with ":MEMBER" for a member of an archive.
	Name string
	Text io.Reader // UTF-8
}

// Unpacker walks inputs one at a time, and reuses its buffers.
type Unpacker struct {
	// Log gets each text. Its error is passed to Problem.
	Log func(Log) error
	// Problem gets what could not be read. The walk goes on where it can.
	Problem func(name string, err error)
	// Stopped ends the walk when it reports true.
	Stopped func() bool

	readers [maxDepth + 2]*bufio.Reader // one for each depth, and one for the text
}

// Walk passes on every text in input.
func (u *Unpacker) Walk(name string, input io.Reader) {
	if err := u.walk(name, input, -1, 0); err != nil && !u.Stopped() {
		u.Problem(name, explain(err))
	}
}

func (u *Unpacker) walk(name string, input io.Reader, size int64, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("packed more than %d layers deep: unpack it first", maxDepth)
	}
	r := u.buffered(depth, &stickyReader{r: input})
	head, err := r.Peek(sniffBytes)
	if len(head) == 0 && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.HasPrefix(head, make([]byte, leastHole)) { // as a trim or a truncation under its writer leaves a log
		if more, err := skipZeros(r, maxLog); !more {
			return cmp.Or(err, ErrBinary)
		}
		head, _ = r.Peek(sniffBytes) // its error comes again
	}
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		plain, err := gzip.NewReader(r)
		if err != nil {
			return err
		}
		return u.walk(name, plain, -1, depth+1)
	case isZstd(head):
		plain, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
		defer plain.Close()
		return u.walk(name, plain, -1, depth+1)
	case len(head) > 262 && string(head[257:262]) == "ustar" && bytes.IndexByte(head, 0) >= 0:
		return u.archives(name, r, depth)
	}
	r = u.buffered(maxDepth+1, transformReader{r, unicode.BOMOverride(transform.Nop)})
	head, _ = r.Peek(sniffBytes) // its error comes again
	if err := checkText(head); err != nil {
		return err
	}
	log := Log{Name: name, Text: r}
	if bytes.IndexByte(head, '\n') < 0 && bytes.Count(head, []byte("\r")) > 1 {
		log.Text = returnsAsNewlines{r}
	}
	if depth > 0 && size < 0 || size > maxLog {
		log.Text = &limitedReader{r: log.Text, left: maxLog}
	}
	return u.Log(log)
}

func (u *Unpacker) buffered(n int, input io.Reader) *bufio.Reader {
	if u.readers[n] == nil {
		u.readers[n] = bufio.NewReaderSize(nil, 64<<10)
	}
	u.readers[n].Reset(input)
	return u.readers[n]
}

var errCutOff = errors.New("cut off before its end")

func explain(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errCutOff
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("needs more than %d MiB to decompress: pipe it through zstd -dc --long=31", maxWindow>>20)
	}
	return err
}

// isZstd also takes the skippable frame that parallel compressors put first.
func isZstd(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")) || len(head) > 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18"
}

func checkText(head []byte) error {
	for _, format := range [][2]string{{"PK\x03\x04", "zip"}, {"\xfd7zXZ\x00", "xz"}, {"1AY&SY", "bzip2"}} {
		if bytes.HasPrefix(head, []byte(format[0])) || bytes.HasPrefix(head, []byte("BZh")) && bytes.Index(head, []byte(format[0])) == len("BZh9") {
			return fmt.Errorf("packed with %s: unpack it first, or use tar with gzip or zstd", format[1])
		}
	}
	if IsBinary(head) {
		return ErrBinary
	}
	return nil
}

// IsBinary judges the start of a file. It lets a stray control character pass,
// since tests print them.
func IsBinary(head []byte) bool {
	controls := 0
	for _, c := range head {
		if c < '\a' || c > '\r' && c < 0x1a {
			controls++
		}
	}
	return controls*32 > len(head) && controls > 1
}
