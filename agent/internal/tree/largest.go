package tree

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Folder is a folder or file, and the space that it takes.
type Folder struct {
	Path string
	Size
}

// Survey says how Largest weighs a filesystem.
type Survey struct {
	Meter *Meter
	// Weigh gives a share of the disk. What weighs under Least is not worth naming.
	Weigh func(Size) float64
	Least float64
	// Skip lists paths, at any depth, that are accounted for already.
	Skip []string
}

const (
	// surveyDepth reaches /var/lib/NAME/PART.
	surveyDepth = 4
	// A folder with more names than this is one thing, not a list of things.
	surveyNames = 200
	// surveyPlaces bounds the memory of a survey. Past it, folders are measured whole.
	surveyPlaces = 20_000
)

// Largest names the places that hold most of the filesystem at root, heaviest
// first and none inside another, and sums all that it saw. If ctx ends first,
// it names what it has seen.
func Largest(ctx context.Context, root string, s Survey) (found []Folder, total Size) {
	dir, err := Open(root)
	if err != nil {
		return nil, Size{Partial: true}
	}
	defer dir.Close()
	dir.id.mount = anyMount // a hardened service sees /usr and more as bind mounts
	top, search := &place{Folder: Folder{Path: root}}, &search{Survey: s}
	search.measuring.SetLimit(MeterTrees)
	names, err := dir.Names()
	top.Partial = err != nil
	search.divide(ctx, dir, top, names, 0)
	_ = search.measuring.Wait() // none fails
	found = s.sum(top, 0)
	slices.SortFunc(found, func(a, b Folder) int { return cmp.Compare(s.Weigh(b.Size), s.Weigh(a.Size)) })
	return found, top.Size
}

// place is a Folder that is either measured whole or divided into parts.
type place struct {
	Folder
	parts []*place
}

// search is one call of Largest. It lists the upper folders in one goroutine,
// and measures the trees below them side by side.
type search struct {
	Survey
	places    int
	measuring errgroup.Group
}

// divide gives p a part for each name in its folder, dir.
func (s *search) divide(ctx context.Context, dir *Dir, p *place, names []string, depth int) {
	for _, name := range names {
		path := filepath.Join(p.Path, name)
		if ctx.Err() != nil {
			p.Partial = true
			return
		}
		if slices.Contains(s.Skip, path) {
			continue
		}
		part := &place{Folder: Folder{Path: path}}
		p.parts = append(p.parts, part)
		s.places++
		sub, stat, err := dir.child(name)
		if err != nil { // most often a file
			part.Size = s.Meter.Measure(ctx, dir, name)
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
			part.Size = s.Meter.Measure(ctx, sub, ".")
			return nil
		})
	}
}

// namesToDivide lists a folder, unless it is to be measured whole.
func (s *search) namesToDivide(dir *Dir, path string, depth int) (names []string, ok bool) {
	if slices.ContainsFunc(s.Skip, func(skip string) bool { return strings.HasPrefix(skip, path+"/") }) {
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

// sum adds p's parts to it, and returns the places in it that are worth naming:
// a part's own parts where they explain most of it, or else the part.
func (s Survey) sum(p *place, depth int) (named []Folder) {
	for _, part := range p.parts {
		inner := s.sum(part, depth+1)
		p.Add(part.Size)
		explained := 0.0
		for _, folder := range inner {
			explained += s.Weigh(folder.Size)
		}
		switch weight := s.Weigh(part.Size); {
		case (len(inner) <= 3 || depth < 2) && explained > 0.8*weight:
			named = append(named, inner...)
		case weight >= s.Least:
			named = append(named, part.Folder)
		}
	}
	return named
}
