package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// pipeFeed reads standard input.
type pipeFeed struct{ input io.Reader }

func (f pipeFeed) read(ctx context.Context, r *receiver) error {
	r.locked(func() { r.pastLookBack = true })
	// A read of standard input cannot be interrupted, so it gets a goroutine
	// that may outlive ctx, until its next read returns.
	ended := make(chan error, 1)
	go func() {
		buffer := make([]byte, 32<<10)
		for {
			n, err := f.input.Read(buffer)
			r.locked(func() {
				if ctx.Err() == nil {
					r.write(0, time.Time{}, buffer[:n])
				}
			})
			if err != nil || ctx.Err() != nil {
				ended <- err
				return
			}
		}
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-ended:
		r.locked(func() {
			r.lines[0].Flush()
			r.sink.End()
		})
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: %w", errFeedOver, err)
		}
		return errFeedOver
	}
}
