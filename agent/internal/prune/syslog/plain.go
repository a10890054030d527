package syslog

// This file frees a plain file, to which rsyslog may be appending.
//
// A round moves the host's lines towards the start, over the agent's, and has the kernel cut
// out the gap that this leaves. The kernel does that between two appends. No write overlaps
// the lines that it moves, so a crash can repeat a line and cannot lose one.

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
)

const (
	// roundSize is how much is read before the disk gets some space back.
	roundSize = 64 << 20
	// bufferSize is far more than rsyslog's longest line.
	bufferSize = 256 << 10
)

// notice stands where the gap was. Spaces fill up its line, since only whole blocks can be cut.
const notice = "crater-sidecar has removed the agent's lines from this file."

// span is a stretch of a file.
type span struct{ from, to int64 }

func (s span) length() int64 { return s.to - s.from }

// round is one stretch of whole lines, and those in it that stay.
type round struct {
	span
	kept   []span
	agents int64
}

func (p *Pruner) freePlain(ctx context.Context, pass *prune.Pass, file *os.File, f logFile) (freed uint64, err error) {
	sorter, reader := p.newSorter(), bufio.NewReaderSize(nil, bufferSize)
	// What rsyslog adds meanwhile is for a later pass.
	end, from := f.size, p.unread(f)
	for from < end && ctx.Err() == nil && !isDone(pass, freed) {
		reader.Reset(io.NewSectionReader(file, from, end-from))
		r, err := readRound(sorter, reader, from)
		if err != nil || r.length() == 0 {
			return freed, err
		}
		switch {
		case r.agents > 0 && r.agents < leastGain && r.length() < roundSize: // they may be worth a later pass
			return freed, nil
		case r.agents < leastGain:
			from = r.to
		case pass.DryRun:
			from, freed = r.to, freed+uint64(r.agents)
			continue
		case logrotateRuns():
			return freed, errBusy
		default:
			noticeAt, cut, shortened, err := r.rewrite(file)
			if err != nil {
				return freed, err
			}
			if freed, from = freed+uint64(cut), r.to; shortened {
				end, from = end-cut, noticeAt // the next round takes the notice along
			}
		}
		if !pass.DryRun || freed == 0 {
			p.noteRead(f.id, from)
		}
	}
	return freed, ctx.Err()
}

// isDone counts what a dry run has not yet recorded.
func isDone(pass *prune.Pass, freed uint64) bool {
	return pass.Done() || pass.DryRun && !pass.All && pass.Need().Less(freed, 0).Met()
}

func readRound(sorter *sorter, reader *bufio.Reader, from int64) (round, error) {
	r, at := round{span: span{from, from}}, from
	err := sorter.eachLine(reader, func(text []byte, agents bool) bool {
		at += int64(len(text))
		switch last := len(r.kept) - 1; {
		case text[len(text)-1] != '\n':
			return true // the round never ends within a line
		case agents, at-r.to == int64(len(text)) && string(bytes.TrimSpace(text)) == notice:
			r.agents += at - r.to
		case last >= 0 && r.kept[last].to == r.to:
			r.kept[last].to = at
		default:
			r.kept = append(r.kept, span{r.to, at})
		}
		r.to = at
		return r.length() < roundSize
	})
	return r, err
}

// rewrite returns where the notice starts, how many bytes were freed, and whether the file is shorter by as much.
func (r round) rewrite(file *os.File) (noticeAt, cut int64, shortened bool, err error) {
	next, buffer := r.from, make([]byte, bufferSize)
	for _, kept := range r.kept {
		if next, err = move(file, kept, next, buffer); err != nil {
			return 0, 0, false, err
		}
	}
	var fsys unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &fsys); err != nil {
		return 0, 0, false, err
	}
	gap := span{(next + int64(len(notice)) + fsys.Bsize - 1) / fsys.Bsize * fsys.Bsize, (r.to - 1) / fsys.Bsize * fsys.Bsize}
	if gap.length() <= 0 {
		gap = span{r.to - 1, r.to - 1}
	}
	head := bytes.Repeat([]byte{' '}, int(max(gap.from-next, 0)))
	copy(head, notice)
	_, headErr := file.WriteAt(head, next)
	_, tailErr := file.WriteAt(append(bytes.Repeat([]byte{' '}, int(r.to-1-gap.to)), '\n'), gap.to)
	// The lines that moved must be on the disk before the only other copy goes.
	if err := cmp.Or(headErr, tailErr, unix.Fdatasync(int(file.Fd()))); err != nil || gap.length() == 0 {
		return 0, 0, false, err
	}
	err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, gap.from, gap.length())
	if shortened = err == nil; errors.Is(err, unix.EOPNOTSUPP) { // only ext4 and xfs can
		err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, gap.from, gap.length())
	}
	return next, gap.length(), shortened, err
}

// move copies whole lines back to an offset, and returns where they then end. Where a line is
// longer than the way that it would move, the rest stay, and spaces cover what lay before them.
func move(file *os.File, lines span, to int64, buffer []byte) (end int64, err error) {
	for lines.length() > 0 {
		distance := lines.from - to
		text := buffer[:min(distance, lines.length(), int64(len(buffer)))]
		if _, err := file.ReadAt(text, lines.from); err != nil {
			return 0, err
		}
		whole := bytes.LastIndexByte(text, '\n') + 1
		if whole == 0 && distance < lines.length() && distance < int64(len(buffer)) {
			if distance > 0 {
				_, err = file.WriteAt(append(bytes.Repeat([]byte{' '}, int(distance-1)), '\n'), to)
			}
			return lines.to, err
		}
		text = text[:cmp.Or(whole, len(text))]
		if _, err := file.WriteAt(text, to); err != nil {
			return 0, err
		}
		lines.from, to = lines.from+int64(len(text)), to+int64(len(text))
	}
	return to, nil
}
