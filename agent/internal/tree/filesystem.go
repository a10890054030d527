package tree

// This file measures a whole filesystem, but for the parts that are counted elsewhere.

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Filesystem is what to measure of one filesystem.
type Filesystem struct {
	// Root is where it is mounted.
	Root string
	// SkipPaths are left out under whatever path they are met. SkipMounts are the IDs of bind mounts.
	SkipPaths  []string
	SkipMounts []uint64
}

// skipped is what a walk leaves out.
type skipped struct{ inodes, mounts []uint64 }

func (s skipped) skips(stat *unix.Statx_t) bool {
	return slices.Contains(s.inodes, stat.Ino) || slices.Contains(s.mounts, stat.Mnt_id)
}

func (f Filesystem) open() (*Dir, skipped, error) {
	dir, err := Open(f.Root)
	if err != nil {
		return nil, skipped{}, err
	}
	dir.id.mount = anyMount // a hardened service sees /usr and more as bind mounts
	skip := skipped{mounts: f.SkipMounts}
	for _, path := range f.SkipPaths {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && stat.Dev == dir.id.device {
			skip.inodes = append(skip.inodes, stat.Ino)
		}
	}
	return dir, skip, nil
}

// MeasureFilesystem returns what f takes, or as much as it saw before ctx ended.
func (m *Meter) MeasureFilesystem(ctx context.Context, f Filesystem) Size {
	dir, skip, err := f.open()
	if err != nil {
		return Size{Partial: true}
	}
	defer dir.Close()
	return (&metered{turns: m.turns, skipped: skip}).measure(ctx, dir, ".")
}

// Folder is a folder or file, and the space that it takes.
type Folder struct {
	Path string
	Size
	// Parts is what it holds, unless it was measured whole.
	Parts []*Folder
}

const (
	// surveyDepth reaches /var/lib/NAME/PART.
	surveyDepth = 4
	// A folder with more names than this is one thing, not a list of things.
	surveyNames = 200
	// surveyPlaces bounds the memory of a survey. Past it, folders are measured whole.
	surveyPlaces = 20_000
)

// MeasureFolders is MeasureFilesystem with a size for each of the upper folders.
func (m *Meter) MeasureFolders(ctx context.Context, f Filesystem) *Folder {
	top := &Folder{Path: f.Root}
	dir, skip, err := f.open()
	if err != nil {
		top.Partial = true
		return top
	}
	defer dir.Close()
	s := &search{turns: m.turns, skipped: skip, skipPaths: f.SkipPaths}
	s.measuring.SetLimit(meterTrees)
	names, err := dir.Names()
	top.Partial = err != nil
	s.divide(ctx, dir, top, names, 0)
	_ = s.measuring.Wait() // none fails
	top.addParts()
	return top
}

func (f *Folder) addParts() {
	for _, part := range f.Parts {
		part.addParts()
		f.Add(part.Size)
	}
}

// search is one call of MeasureFolders. It lists the upper folders in one goroutine,
// and measures the trees below them side by side.
type search struct {
	turns chan struct{}
	skipped
	skipPaths []string
	places    int
	measuring errgroup.Group
}

func (s *search) measure(ctx context.Context, dir *Dir, name string) Size {
	return (&metered{turns: s.turns, skipped: s.skipped}).measure(ctx, dir, name)
}

// divide gives p a part for each name in its folder, dir.
func (s *search) divide(ctx context.Context, dir *Dir, p *Folder, names []string, depth int) {
	for _, name := range names {
		path := filepath.Join(p.Path, name)
		if ctx.Err() != nil {
			p.Partial = true
			return
		}
		if slices.Contains(s.skipPaths, path) { // it may have been made since the search began
			continue
		}
		part := &Folder{Path: path}
		p.Parts = append(p.Parts, part)
		s.places++
		sub, stat, err := dir.child(name)
		if err != nil { // most often a file
			part.Size = s.measure(ctx, dir, name)
			continue
		}
		if s.skips(stat) {
			sub.Close()
			continue
		}
		if inner, ok := s.namesToDivide(sub, path, depth+1); ok {
			part.Size = Size{Bytes: stat.Blocks * 512, Inodes: 1}
			s.divide(ctx, sub, part, inner, depth+1)
			sub.Close()
			continue
		}
		s.measuring.Go(func() error {
			defer sub.Close()
			part.Size = s.measure(ctx, sub, ".")
			return nil
		})
	}
}

// namesToDivide lists a folder, unless it is to be measured whole.
func (s *search) namesToDivide(dir *Dir, path string, depth int) (names []string, ok bool) {
	if slices.ContainsFunc(s.skipPaths, func(skip string) bool { return strings.HasPrefix(skip, path+"/") }) {
		names, err := dir.Names()
		return names, err == nil
	}
	if depth >= surveyDepth || s.places >= surveyPlaces {
		return nil, false
	}
	err := dir.each(make([]byte, listBuffer), func(name string, _ byte) bool {
		names = append(names, name)
		return len(names) <= surveyNames
	})
	return names, err == nil && len(names) <= surveyNames
}
