package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

// folder is an archive in a directory, such as a mounted share.
type folder struct {
	path string
	// writing holds a token during a write.
	writing chan struct{}
}

func (f folder) put(ctx context.Context, name string, body []byte) error {
	return f.do(ctx, func() error {
		if _, err := findPlace(f.path, place{}); err != nil {
			return err
		}
		return writeWhole(filepath.Join(f.path, name), body)
	})
}

// do runs work on the share. While one call hangs there, no second one is started.
func (f folder) do(ctx context.Context, work func() error) error {
	ctx, cancel := context.WithTimeout(ctx, putLimit)
	defer cancel()
	select {
	case f.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	return pause.ForCall(ctx, func() error {
		defer func() { <-f.writing }()
		return work()
	})
}

func writeWhole(path string, body []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Readers and query engines pass over a name like this.
	partial := filepath.Join(filepath.Dir(path), "."+newID()+".partial")
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	_, err = file.Write(body)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func (f folder) list(_ context.Context, _ string, visit func(string)) error {
	if info, err := os.Stat(f.path); err != nil {
		return err
	} else if !info.IsDir() {
		visit("")
		return nil
	}
	return fs.WalkDir(os.DirFS(f.path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			visit(name)
		}
		return err
	})
}

// open neither waits for a FIFO's writer nor wakes a device.
func (f folder) open(_ context.Context, name string) (io.ReadCloser, error) {
	path := filepath.Join(f.path, name)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, refusal("it is not a regular file")
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
