package tree

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
)

// Folder is a folder or file, and the space that it takes.
type Folder struct {
	Path string
	Size
}

// Survey says how Largest weighs a filesystem.
type Survey struct {
	// Weigh gives a size's share of the disk. What weighs under Least is not
	// worth naming.
	Weigh func(Size) float64
	Least float64
	// Skip lists paths that are accounted for already.
	Skip []string
}

const (
	// surveyDepth reaches /var/lib/NAME/PART and builds/WORKER/target.
	surveyDepth = 4
	// A folder with more names than this is one thing, not a list of things.
	surveyNames = 200
)

// Largest names the places that hold most of the filesystem at root, heaviest
// first and none inside another, and sums all that it saw. If ctx ends first,
// it names what it has seen.
func Largest(ctx context.Context, root string, s Survey) (found []Folder, total Size) {
	dir, err := Open(root)
	if err != nil {
		return nil, Size{}
	}
	defer dir.Close()
	dir.id.mount = anyMount // a hardened service sees /usr and more as bind mounts
	total, found = s.folder(ctx, dir, root, 0)
	slices.SortFunc(found, func(a, b Folder) int { return cmp.Compare(s.Weigh(b.Size), s.Weigh(a.Size)) })
	return found, total
}

// folder returns a folder's size, and its parts where they explain most of it.
func (s Survey) folder(ctx context.Context, dir *Dir, path string, depth int) (total Size, parts []Folder) {
	names, _ := dir.Names() // what cannot be read cannot be named
	for _, name := range names {
		child := filepath.Join(path, name)
		if ctx.Err() != nil || slices.Contains(s.Skip, child) {
			continue
		}
		var size Size
		var inner []Folder
		var sub *Dir
		if depth+1 < surveyDepth && len(names) <= surveyNames {
			sub, _, _ = dir.child(name) // nil for a file
		}
		if sub != nil {
			size, inner = s.folder(ctx, sub, child, depth+1)
			sub.Close()
		} else {
			size, _ = dir.Measure(ctx, name)
		}
		// Here a linked file takes space wherever it is seen.
		size = Size{Bytes: size.Bytes + size.Shared, Inodes: size.Inodes}
		total.Bytes, total.Inodes = total.Bytes+size.Bytes, total.Inodes+size.Inodes
		explained := 0.0
		for _, part := range inner {
			explained += s.Weigh(part.Size)
		}
		switch weight := s.Weigh(size); {
		case (len(inner) <= 3 || depth < 2) && explained > 0.8*weight:
			parts = append(parts, inner...)
		case weight >= s.Least:
			parts = append(parts, Folder{Path: child, Size: size})
		}
	}
	return total, parts
}
