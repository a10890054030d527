// Package watcher turns crater's logs into jobs and findings, offline and live.
//
// Crates write most of the text that it reads, so nothing it reports is proof:
// the probes have to confirm a finding.
package watcher

import (
	"context"
	"slices"
	"sync"

	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/source"
)

// Follow reads the sources until ctx ends, and then returns nil. It returns an
// error only for options that are wrong; a source that cannot be read is tried
// again, and shows as Update.Problem meanwhile.
//
// emit is called from one goroutine per source, which reads nothing while it
// waits. A source that has no stored position sends one as soon as it has found
// the end, and any source that has moved sends a last update after ctx has ended.
// Standard input has no positions. Findings are sent only for the causes that
// probes can check: disk-full, out-of-memory, docker and cache-damaged.
func Follow(ctx context.Context, opts FollowOptions, emit func(Update)) error {
	rules, err := classify.NewRules(opts.Workspace, opts.Signatures)
	if err != nil {
		return err
	}
	for _, name := range opts.Sources {
		if err := ValidateSource(name); err != nil {
			return err
		}
	}
	var sources sync.WaitGroup
	for _, name := range slices.Compact(slices.Sorted(slices.Values(opts.Sources))) {
		sources.Go(func() {
			b := &updateBuffer{Update: Update{Source: name}, rules: rules, emit: emit}
			source.Follow(ctx, name, opts.DockerHost, b.resume(opts.Positions[name]), b)
		})
	}
	<-ctx.Done()
	sources.Wait()
	return nil
}

// ValidateSource reports whether name is a well-formed entry of
// FollowOptions.Sources. What it names need not exist yet.
func ValidateSource(name string) error { return source.Validate(name) }
