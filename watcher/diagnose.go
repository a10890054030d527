package watcher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/parse"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/source"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/unpack"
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

func (d *diagnosis) readBatches() {
	for b := range d.work {
		start := 0
		for _, log := range b.logs {
			_ = d.readLog(log.name, bytes.NewReader(b.text[start:log.end]), func(r result) { b.results = append(b.results, r) })
			start = log.end
		}
		select {
		case d.spare <- b.text[:0]:
		default:
		}
		b.text = nil
		b.done.Done()
	}
}

// producer walks the inputs and fills batches.
type producer struct {
	*diagnosis
	unpacker unpack.Unpacker
	current  *batch
	canceled <-chan struct{}
}

func (d *diagnosis) produce(ctx context.Context) {
	defer close(d.ordered)
	defer close(d.work)
	p := &producer{diagnosis: d, current: &batch{}, canceled: ctx.Done()}
	p.unpacker = unpack.Unpacker{Log: p.log, Problem: p.problem, Stopped: d.stopped.Load}
	for _, path := range d.opts.Paths {
		if path == cmp.Or(d.opts.StdinPath, source.Stdin) && d.opts.Stdin != nil {
			p.unpacker.Walk(path, meter{d, d.opts.Stdin})
		} else {
			p.path(path)
		}
	}
	p.flush()
}

// path reads a file, or every regular file under a folder.
func (p *producer) path(path string) {
	if p.stopped.Load() {
		return
	}
	f, err := os.Open(path)
	if err != nil {
		p.problem(path, err)
		return
	}
	info, err := f.Stat()
	if err != nil || !info.IsDir() {
		p.unpacker.Walk(path, meter{p.diagnosis, f})
		f.Close()
		return
	}
	f.Close()
	entries, err := os.ReadDir(path)
	if err != nil {
		p.problem(path, err)
	}
	for _, entry := range entries {
		name, kind := filepath.Join(path, entry.Name()), entry.Type()
		if kind&fs.ModeSymlink != 0 { // followed to a file, but not to a folder
			if target, err := os.Stat(name); err != nil || target.Mode().IsRegular() {
				kind = 0
			}
		}
		if kind.IsRegular() || kind.IsDir() {
			p.path(name)
		}
	}
}

func (p *producer) log(log unpack.Log) error {
	if b := p.current; len(b.results) > 0 || len(b.logs) >= batchLogs || len(b.text) >= batchBytes {
		p.flush()
	}
	b := p.current
	if b.text == nil {
		select {
		case b.text = <-p.spare:
		default:
			b.text = make([]byte, 0, 2*batchBytes)
		}
	}
	start := len(b.text)
	end, err := fill(log.Text, b.text[:cap(b.text)], start)
	if what := ownOutput(b.text[start:end]); what != "" {
		return errors.New(what)
	}
	if err != nil { // all of it is in the batch
		b.text, b.logs = b.text[:end], append(b.logs, batchLog{log.Name, end})
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	head := bytes.Clone(b.text[start:end])
	p.flush()
	return p.readLog(log.Name, io.MultiReader(bytes.NewReader(head), log.Text), p.add)
}

// fill is io.ReadFull, except that it tells an early end from a cut-off input.
func fill(r io.Reader, buffer []byte, from int) (int, error) {
	for from < len(buffer) {
		n, err := r.Read(buffer[from:])
		from += n
		if err != nil {
			return from, err
		}
	}
	return from, nil
}

func (p *producer) problem(name string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	p.add(result{problem: &Problem{plaintext.Line(name), plaintext.Line(err.Error()), !errors.Is(err, unpack.ErrBinary)}})
}

func (p *producer) add(r result) {
	if b := p.current; len(b.logs) > 0 || len(b.results) >= batchLogs {
		p.flush()
	}
	p.current.results = append(p.current.results, r)
}

func (p *producer) flush() {
	b := p.current
	p.current = &batch{}
	if len(b.logs) > 0 {
		b.done.Add(1)
		p.work <- b
	} else {
		p.current.text, b.text = b.text, nil
	}
	select {
	case p.ordered <- b:
	case <-p.canceled:
	}
}

// meter counts what is read, and ends it once the diagnosis has stopped.
type meter struct {
	*diagnosis
	r io.Reader
}

func (m meter) Read(p []byte) (int, error) {
	if m.stopped.Load() {
		return 0, context.Canceled
	}
	n, err := m.r.Read(p)
	if m.opts.Progress != nil {
		m.opts.Progress(n)
	}
	return n, err
}

// readLog passes on the jobs of one log: at least one, even if none starts in it.
func (d *diagnosis) readLog(name string, text io.Reader, add func(result)) error {
	jobs := 0
	emit := func(job crater.Job) {
		jobs++
		if job.Crate == "" && job.Candidates == nil {
			job.Crate, job.Toolchain = parse.ReportMember(name)
		}
		add(result{job: job})
	}
	p := parse.New(d.rules, name, emit)
	lines := &logline.Splitter{Max: logline.MaxLine, Line: func(line []byte) { p.Line(time.Time{}, line) }}
	var skimmer Skimmer
	if d.opts.Skim != nil {
		skimmer = d.opts.Skim()
		lines.Line = func(line []byte) {
			skimmer.Line(line)
			p.Line(time.Time{}, line)
		}
	}
	_, err := io.Copy(lines, text)
	lines.Flush()
	p.End()
	if jobs == 0 {
		emit(crater.Job{Source: plaintext.Line(name), Cause: crater.CauseUnknown, Blame: crater.BlameUnknown})
	}
	if skimmer != nil {
		skimmer.End()
		add(result{job: crater.Job{Source: plaintext.Line(name)}, skimmer: skimmer})
	}
	if lines.Cut > 0 {
		reason := fmt.Sprintf("only the first %d MiB of a line are read, and it has %d longer", logline.MaxLine>>20, lines.Cut)
		add(result{problem: &Problem{Source: plaintext.Line(name), Reason: reason}})
	}
	if p.Overflowed() {
		reason := fmt.Sprintf("more than %d jobs in flight: the oldest were judged early", parse.MaxInFlight)
		add(result{problem: &Problem{Source: plaintext.Line(name), Reason: reason}})
	}
	return err
}
