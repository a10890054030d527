package watcher

// This file reads the inputs of a diagnosis, and cuts them into batches.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/source"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/unpack"
)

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
