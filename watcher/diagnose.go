package watcher

import (
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
)

// Small logs are copied into batches for other cores to read. A larger one is
// read as it is unpacked.
const (
	batchBytes = 256 << 10
	batchLogs  = 256
	maxReaders = 8
)

// DiagnoseOptions says what Diagnose reads.
type DiagnoseOptions struct {
	// Paths are logs, folders, archives, or "-" for Stdin.
	Paths []string
	Stdin io.Reader
	// StdinPath, if set, stands for Stdin in place of "-".
	StdinPath string
	// Skim, if set, returns a second reader for each log. It is called from several goroutines.
	Skim func() Skimmer
	// Workspace and Signatures are as in FollowOptions.
	Workspace  string
	Signatures []crater.Signature
	// Problem, if set, hears of each input that could not be read in full. It
	// is called in turn with emit.
	Problem func(Problem)
	// Progress, if set, hears how many more bytes of input have been read. It is
	// called from another goroutine.
	Progress func(bytes int)
}

// Skimmer reads one log beside its diagnosis.
type Skimmer interface {
	// Line takes each line, which is valid only during the call. End follows the last.
	Line(line []byte)
	End()
	// Deliver is called in turn with emit, after the log's jobs.
	Deliver(source string)
}

// Problem is an input that was not read in full. Its text is safe to print.
type Problem struct {
	Source, Reason string
	// Incomplete reports that jobs may be missing from the results. It is false
	// for a file that is no log, and for a log that only went past a limit.
	Incomplete bool
}

// Diagnose passes every job in the logs to emit, in the order of the logs. It
// uses up to eight cores, in memory that does not grow with the number of logs. It stops
// only when ctx ends or emit fails; an input that cannot be read is a Problem.
func Diagnose(ctx context.Context, opts DiagnoseOptions, emit func(crater.Job) error) error {
	rules, err := classify.NewRules(opts.Workspace, opts.Signatures)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	readers := min(runtime.GOMAXPROCS(0), maxReaders)
	d := &diagnosis{opts: opts, rules: rules, ordered: make(chan *batch, readers+1), work: make(chan *batch, readers+1), spare: make(chan []byte, readers+4)}
	defer context.AfterFunc(ctx, func() { d.stopped.Store(true) })()
	for range readers {
		go d.readBatches()
	}
	// Opening or reading a pipe can block for ever, so nothing waits for this
	// goroutine once ctx has ended.
	go d.produce(ctx)
	for {
		select {
		case <-ctx.Done():
			d.stopped.Store(true)
			return context.Cause(ctx)
		case b, ok := <-d.ordered:
			if !ok {
				return context.Cause(ctx)
			}
			b.done.Wait()
			for _, r := range b.results {
				if err := d.deliver(r, emit); err != nil {
					d.stopped.Store(true)
					return err
				}
			}
		}
	}
}

func (d *diagnosis) deliver(r result, emit func(crater.Job) error) error {
	switch {
	case r.skimmer != nil:
		r.skimmer.Deliver(r.job.Source)
	case r.problem == nil:
		return emit(r.job)
	case d.opts.Problem != nil:
		d.opts.Problem(*r.problem)
	}
	return nil
}

// diagnosis is one call of Diagnose.
type diagnosis struct {
	opts    DiagnoseOptions
	rules   *classify.Rules
	ordered chan *batch // every batch, in order
	work    chan *batch // those with logs to read
	spare   chan []byte
	stopped atomic.Bool
}

type result struct {
	job     crater.Job
	problem *Problem
	skimmer Skimmer
}

// batch holds logs to read, or results that are ready.
type batch struct {
	text    []byte
	logs    []batchLog
	results []result
	done    sync.WaitGroup
}

type batchLog struct {
	name string
	end  int
}
