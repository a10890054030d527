package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/crater-sidecar/crater-sidecar/internal/config"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher"
)

// readLogs passes each job under paths to use, which writes to out. It names
// on standard error what it could not read, goes on, and fails at the end if
// jobs may be missing.
func readLogs(cmd *cobra.Command, cfg config.Config, paths []string, out *bufio.Writer, use func(crater.Job) error) error {
	return readLogsNoting(cmd, cfg, paths, out, use, func(watcher.Problem) {})
}

// readLogsNoting is readLogs, and passes each problem to note, in turn with the jobs.
func readLogsNoting(cmd *cobra.Command, cfg config.Config, paths []string, out *bufio.Writer, use func(crater.Job) error, note func(watcher.Problem)) error {
	// The heap is mostly buffers, which cost the collector nothing to mark, so
	// running it early is cheap and keeps the peak low.
	defer debug.SetGCPercent(debug.SetGCPercent(40))
	bar := newReadBar(cmd.ErrOrStderr(), paths)
	defer bar.clear()
	_, watched := terminalOf(cmd.OutOrStdout())
	jobs, incomplete := 0, 0
	err := watcher.Diagnose(cmd.Context(), watcher.DiagnoseOptions{
		Paths: paths, Stdin: cmd.InOrStdin(), Workspace: cfg.Workspace.Path, Signatures: cfg.Signatures,
		Progress: func(bytes int) { bar.read.Add(int64(bytes)) },
		Problem: func(p watcher.Problem) {
			bar.clear()
			note(p)
			if p.Incomplete {
				incomplete++
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "crater-sidecar: %s: %s\n", p.Source, p.Reason)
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

func terminalOf(w io.Writer) (*os.File, bool) {
	f, ok := w.(*os.File)
	return f, ok && term.IsTerminal(int(f.Fd()))
}

// readBar shows progress on a terminal, once a run has proved to be slow.
type readBar struct {
	read  atomic.Int64
	bar   *progressbar.ProgressBar // nil without a terminal
	next  time.Time
	shown bool
}

func newReadBar(w io.Writer, paths []string) *readBar {
	b := &readBar{next: time.Now().Add(300 * time.Millisecond)}
	if f, ok := terminalOf(w); ok {
		b.bar = progressbar.NewOptions64(inputSize(paths), progressbar.OptionSetWriter(f),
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
