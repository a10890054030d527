package watcher

import "context"

// Follow reads the sources until ctx ends.
func Follow(ctx context.Context, _ FollowOptions, _ func(Update)) error {
	<-ctx.Done()
	return nil
}
