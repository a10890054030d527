package unpack

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
)

const (
	tarBlock = 512
	// maxPadding is more zeros than a tar puts after its end.
	maxPadding = 1 << 20
)

var errHardLink = errors.New("a hard link to an earlier member: not read again")

// archives reads a tar, and any that were joined to it. Reading on to the very
// end also has a compressor check its sum.
func (u *Unpacker) archives(name string, input *bufio.Reader, depth int) error {
	for {
		if err := u.members(name, input, depth); err != nil || u.Stopped() {
			return err
		}
		if more, err := skipZeros(input, maxPadding); !more {
			return err
		}
	}
}

func (u *Unpacker) members(name string, input io.Reader, depth int) error {
	counted := &countingReader{r: input}
	archive := tar.NewReader(counted)
	for last, end := "", int64(0); !u.Stopped(); {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			if counted.n > end {
				return nil
			}
			err = io.ErrUnexpectedEOF // no end marker follows the last member
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			if last == "" {
				return err
			}
			return fmt.Errorf("%w; the last member read was %s", explain(err), last)
		}
		// A sparse member takes less room than its size.
		end = counted.n
		if header.Typeflag == tar.TypeReg && header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.size"] == "" {
			end += (header.Size + tarBlock - 1) / tarBlock * tarBlock
		}
		member := name + ":" + header.Name
		if header.Typeflag == tar.TypeLink {
			u.Problem(member, errHardLink)
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		last = header.Name
		if err := u.walk(member, archive, header.Size, depth+1); err != nil && !u.Stopped() {
			u.Problem(member, explain(err))
		}
		if header.Size > maxLog {
			return fmt.Errorf("member %s is too large to skip: the rest was not read", last)
		}
	}
	return nil
}
