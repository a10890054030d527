package main

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// logInput is the logs that a command reads. Only triage sets more than paths.
type logInput struct {
	paths []string
	// stream, if set, is the text of the only path.
	stream     io.Reader
	streamSize int64
	skim       func() watcher.Skimmer
	// note, if set, gets each problem in turn with the jobs.
	note func(watcher.Problem)
}

// read passes each job under the paths to use, which writes to out. It names
// on standard error what it could not read, goes on, and fails at the end if
// jobs may be missing.
func (in logInput) read(cmd *cobra.Command, cfg config.Config, out *bufio.Writer, use func(crater.Job) error) error {
	stdin, stdinPath, size := cmd.InOrStdin(), "", func() int64 { return inputSize(in.paths) }
	if in.stream != nil {
		stdin, stdinPath, size = in.stream, in.paths[0], func() int64 { return in.streamSize }
	}
	// The heap is mostly buffers, which cost the collector nothing to mark, so
	// running it early is cheap and keeps the peak low.
	defer debug.SetGCPercent(debug.SetGCPercent(40))
	bar := newReadBar(cmd.ErrOrStderr(), size)
	defer bar.clear()
	watched := isTerminal(cmd.OutOrStdout())
	jobs, incomplete := 0, 0
	err := watcher.Diagnose(cmd.Context(), watcher.DiagnoseOptions{
		Paths: in.paths, Stdin: stdin, StdinPath: stdinPath, Skim: in.skim, Workspace: cfg.Workspace.Path, Signatures: cfg.Signatures,
		Progress: func(bytes int) { bar.read.Add(int64(bytes)) },
		Problem: func(p watcher.Problem) {
			bar.clear()
			if in.note != nil {
				in.note(p)
			}
			if p.Incomplete {
				incomplete++
			}
			warn(cmd, "%s: %s", p.Source, p.Reason)
		},
	}, func(job crater.Job) error {
		jobs++
		if watched {
			// Written whole and with the bar out of the way, jobs stay legible.
			defer func() {
				if out.Buffered() > 0 {
					bar.clear()
					_ = out.Flush() // the error comes again at the last flush
				}
			}()
		}
		bar.draw()
		return use(job)
	})
	switch {
	case cmd.Context().Err() != nil:
		return errors.New("interrupted: the results are incomplete")
	case err != nil:
		return err
	case jobs == 0:
		return errors.New("no log could be read")
	case incomplete > 0:
		return errors.New("some input could not be read: the results are incomplete")
	}
	return nil
}

// readBar shows progress on a terminal, once a run has proved to be slow.
type readBar struct {
	read  atomic.Int64
	bar   *progressbar.ProgressBar // nil without a terminal
	next  time.Time
	shown bool
}

func newReadBar(w io.Writer, size func() int64) *readBar {
	b := &readBar{next: time.Now().Add(300 * time.Millisecond)}
	if isTerminal(w) {
		b.bar = progressbar.NewOptions64(size(), progressbar.OptionSetWriter(w),
			progressbar.OptionSetDescription("reading"), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	}
	return b
}

func (b *readBar) draw() {
	if b.bar != nil && time.Now().After(b.next) {
		_ = b.bar.Set64(b.read.Load()) // fails only for a file that has grown
		b.next, b.shown = time.Now().Add(100*time.Millisecond), true
	}
}

func (b *readBar) clear() {
	if b.shown {
		_ = b.bar.Clear()
		b.shown = false
	}
}

// inputSize returns the bytes under paths, or -1 where that cannot be known.
func inputSize(paths []string) int64 {
	var total int64
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case path == "-" || err == nil && !info.IsDir() && !info.Mode().IsRegular():
			return -1
		case err == nil && !info.IsDir():
			total += info.Size()
			continue
		}
		// What cannot be listed is reported when it is read.
		_ = filepath.WalkDir(path+"/", func(name string, _ fs.DirEntry, _ error) error {
			if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
				total += info.Size()
			}
			return nil
		})
	}
	return max(total, 1)
}
