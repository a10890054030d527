// Package usage finds what fills a disk, and whose it is. A Survey names the largest things
// for an operator. A Census only sums crater's files and the others', and decides a fence.
package usage

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

const (
	timeLimit = 20 * time.Second
	// engineLimit leaves the rest of the time for the folders.
	engineLimit = timeLimit / 2
	// A target's known size is a lower bound once it is older than freshFor.
	freshFor = 10 * time.Second
	// Old sizes are measured again if the targets have at most cheapWalk files in all.
	cheapWalk = 200_000
)

// Survey is one search of one filesystem.
type Survey struct {
	// Path is any folder on it.
	Path     string
	Disk     probes.Disk
	Reserves []prune.Reserve
	// Engine, if set, says what Docker keeps there.
	Engine func(ctx context.Context, path string) []incident.Usage
	// Workspace is set if one is there, and Targets holds what is known of its sizes.
	Workspace string
	Targets   map[rustwide.Slot]incident.Usage
	// Workers names the crate of a source, and Writers that of anything else.
	Workers []crater.Worker
	Writers []Writer
}

// Writer is a job that has added Bytes to a folder, or with Alone is the only one to write there.
type Writer struct {
	Crate, Path string
	Bytes       uint64
	Alone       bool
}

// Run calls show with an interim answer, if the engine and the known targets give one, and then with the final one.
func (s Survey) Run(ctx context.Context, show func(incident.Survey)) {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	r := &run{Survey: s, began: time.Now(), meter: tree.NewMeter()}
	r.before = r.readDisk()
	ws := r.openWorkspace()
	defer ws.close()

	var measured contents
	skip := ws.paths()
	for _, item := range r.askEngine(ctx) {
		measured.add(item)
		skip = append(skip, item.Path)
	}
	for _, reserve := range s.Reserves {
		measured.total.Bytes += reserve.Size()
		skip = append(skip, reserve.Path)
	}
	known := ws.knownTargets()
	if tooLarge, _ := r.checkTargets(join(measured, known)); !tooLarge && len(measured.items)+len(known.items) > 0 {
		show(r.answer(true, join(measured, known)))
	}

	rest := tree.SideBySide([]func() contents{
		func() contents { return ws.measure(ctx) },
		func() contents { return r.otherFolders(ctx, skip) },
	})
	measured = join(measured, join(rest...))

	if tooLarge, tooSmall := r.checkTargets(join(measured, known)); tooLarge || tooSmall {
		known = ws.measureAgain(ctx, known, tooSmall)
	} else if known.total.Partial && known.total.Inodes <= cheapWalk {
		known = ws.measureAgain(ctx, known, true)
	}
	show(r.answer(false, join(measured, known)))
}

// run is a Survey under way.
type run struct {
	Survey
	began  time.Time
	before probes.Disk
	meter  *tree.Meter
}

func (r *run) readDisk() probes.Disk {
	if disk, err := probes.ReadDisk(r.Path); err == nil {
		return disk
	}
	return r.Disk
}

func (r *run) weigh(t tree.Size) float64 { return incident.Share(r.Disk, t.Bytes, t.Inodes) }

// item describes something that this survey measured.
func (r *run) item(what, path string, size tree.Size) incident.Usage {
	return incident.Usage{What: what, Path: path, Bytes: size.Bytes, Inodes: size.Inodes, AtLeast: size.Partial, MeasuredAt: r.began}
}

func (r *run) askEngine(ctx context.Context) []incident.Usage {
	if r.Engine == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, engineLimit)
	defer cancel()
	items := r.Engine(ctx, r.Path)
	for i := range items {
		items[i].MeasuredAt = r.began
	}
	return items
}

// withCrate names the job that wrote an item. A target holds what many have written, and
// a slot may hold what a job long gone has left.
func (r *run) withCrate(item incident.Usage) incident.Usage {
	const nearlyAll = 0.9
	writer, slot := Writer{Crate: r.crateOfSource(item), Alone: true}, rustwide.Slot(item.Worker)
	if i := slices.IndexFunc(r.Writers, func(w Writer) bool { return w.Path == item.Path }); i >= 0 {
		writer = r.Writers[i]
	}
	switch share := float64(writer.Bytes) / float64(item.Bytes); {
	case slot == "" || writer.Crate == "":
	case writer.Alone || share >= nearlyAll && share <= 1/nearlyAll:
		item.What += " (" + writer.Crate + ")"
	case share < 1 && r.weigh(tree.Size{Bytes: writer.Bytes}) >= incident.LeastShare:
		item.What += " (" + writer.Crate + " wrote " + humanize.IBytes(writer.Bytes) + " of it)"
	}
	return item
}

// crateOfSource returns the worker's crate, for a source that was made since it took that.
func (r *run) crateOfSource(item incident.Usage) string {
	slot := rustwide.Slot(item.Worker)
	i := slices.IndexFunc(r.Workers, func(w crater.Worker) bool { return w.Name == slot.Worker() })
	if i < 0 || item.Path != filepath.Join(r.Workspace, slot.SourceDir()) {
		return ""
	}
	if source, err := tree.Stat(item.Path); err != nil || source.Changed.Before(r.Workers[i].Since.Add(-tree.ClockLag)) {
		return ""
	}
	return r.Workers[i].Crate
}

// gone reports whether an item was removed while the survey ran.
func gone(item incident.Usage) bool {
	_, err := os.Lstat(item.Path)
	return item.Path != "" && os.IsNotExist(err)
}

// A whole walk always misses a little, such as the filesystem's own records. The
// gap is named from largeGap of the disk, or from smallGap if nothing is larger.
const (
	smallGap = 0.01
	largeGap = 0.2
)

// contents are the things worth naming in some part of a disk, and the sum of
// all that is there, named or not.
type contents struct {
	items []incident.Usage
	total tree.Size
}

func sizeOf(item incident.Usage) tree.Size {
	return tree.Size{Bytes: item.Bytes, Inodes: item.Inodes, Partial: item.AtLeast}
}

func (f *contents) add(item incident.Usage) {
	f.items = append(f.items, item)
	f.total.Add(sizeOf(item))
}

func join(parts ...contents) (all contents) {
	for _, part := range parts {
		all.items = append(all.items, part.items...)
		all.total.Add(part.total)
	}
	return all
}

func inUse(d probes.Disk) tree.Size {
	return tree.Size{Bytes: d.TotalBytes - d.FreeBytes, Inodes: d.TotalInodes - d.FreeInodes}
}

// balance compares a sum with the disk, which may have changed during the survey.
// gap is what was in use throughout and is not in the sum, and most is the most
// bytes that the sum can truly be.
func (r *run) balance(sum tree.Size) (gap tree.Size, most uint64) {
	before, after := inUse(r.before), inUse(r.readDisk())
	gap = tree.Size{Bytes: min(before.Bytes, after.Bytes), Inodes: min(before.Inodes, after.Inodes)}
	gap.Bytes -= min(sum.Bytes, gap.Bytes)
	gap.Inodes -= min(sum.Inodes, gap.Inodes)
	return gap, max(before.Bytes, after.Bytes)
}

// matters reports whether a gap is worth naming beside items.
func (r *run) matters(gap tree.Size, items []incident.Usage) bool {
	weight := r.weigh(gap)
	outweighed := slices.ContainsFunc(items, func(item incident.Usage) bool { return r.weigh(sizeOf(item)) >= weight })
	return weight >= largeGap || (weight >= smallGap && !outweighed)
}

// checkTargets compares the disk with contents that include the known sizes of the targets.
// Those are tooLarge once one has been emptied, and may be tooSmall if one has grown fast.
func (r *run) checkTargets(all contents) (tooLarge, tooSmall bool) {
	gap, most := r.balance(all.total)
	excess := all.total.Bytes - min(most, all.total.Bytes) // a little is normal, as builds delete files too
	return float64(excess) >= smallGap*float64(r.Disk.TotalBytes), r.matters(gap, all.items)
}

// answer names what was found, and the space that it leaves unexplained.
func (r *run) answer(interim bool, all contents) incident.Survey {
	gap, most := r.balance(all.total)
	var items []incident.Usage
	for _, item := range slices.DeleteFunc(all.items, gone) {
		if item.Bytes > 0 || item.Inodes > 0 {
			items = append(items, r.withCrate(item))
		}
	}
	partial := shrinkTo(most, items) || interim || all.total.Partial

	rest := r.item("space that was not measured", "", gap)
	rest.Unaccounted = true
	switch {
	case partial && r.weigh(gap) > 0:
		items = append(items, rest)
	case r.matters(gap, items):
		rest.What = "space that no file accounts for, such as deleted files that are still open"
		items = append(items, rest)
	}
	return incident.Survey{Disk: r.Disk, Items: items, Interim: interim, Partial: partial, Began: r.began, At: time.Now()}
}

// shrinkTo scales items down to a sum of most bytes, and reports whether it had
// to. Sizes can exceed the disk's when files share blocks, or move during a walk.
func shrinkTo(most uint64, items []incident.Usage) bool {
	var sum uint64
	for _, item := range items {
		sum += item.Bytes
	}
	if sum <= most {
		return false
	}
	for i := range items {
		items[i].Bytes = uint64(float64(items[i].Bytes) * float64(most) / float64(sum))
	}
	return true
}
