package watcher

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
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
	book, err := newRulebook(opts.Workspace, opts.Signatures)
	if err != nil {
		return err
	}
	for _, source := range opts.Sources {
		if err := ValidateSource(source); err != nil {
			return err
		}
	}
	var sources sync.WaitGroup
	for _, source := range slices.Compact(slices.Sorted(slices.Values(opts.Sources))) {
		sources.Go(func() {
			n := &news{Update: Update{Source: source}, emit: emit}
			place := n.resume(opts.Positions[source])
			if name, ok := strings.CutPrefix(source, dockerPrefix); ok {
				followFeed(ctx, book, n, place, dockerFeed{host: opts.DockerHost, name: name})
			} else if unit, ok := strings.CutPrefix(source, journalPrefix); ok {
				followFeed(ctx, book, n, place, journalFeed{unit: unit})
			} else if source == stdinSource {
				followFeed(ctx, book, n, nil, pipeFeed{os.Stdin})
			} else {
				followFiles(ctx, book, n, place)
			}
		})
	}
	<-ctx.Done()
	sources.Wait()
	return nil
}
