package usage

import (
	"slices"
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/tree"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

// A whole walk always misses a little, such as the filesystem's own records. The
// gap is named from largeGap of the disk, or from smallGap if nothing is larger.
const (
	smallGap = 0.01
	largeGap = 0.2
)

// findings are the things worth naming in some part of a disk, and the sum of
// all that is there, named or not.
type findings struct {
	items []incident.SurveyItem
	total tree.Size
}

func sizeOf(item incident.SurveyItem) tree.Size {
	return tree.Size{Bytes: item.Bytes, Inodes: item.Inodes, Partial: item.AtLeast}
}

func (f *findings) add(item incident.SurveyItem) {
	f.items = append(f.items, item)
	f.total.Add(sizeOf(item))
}

func (f *findings) merge(other findings) {
	f.items = slices.Concat(f.items, other.items)
	f.total.Add(other.total)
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

// matters reports a gap that is worth naming beside items.
func (r *run) matters(gap tree.Size, items []incident.SurveyItem) bool {
	weight := r.weigh(gap)
	outweighed := slices.ContainsFunc(items, func(item incident.SurveyItem) bool { return r.weigh(sizeOf(item)) >= weight })
	return weight >= largeGap || (weight >= smallGap && !outweighed)
}

// check compares the disk with the known sizes of the targets. They are tooLarge
// once one has been emptied, and may be tooSmall if one has leapt.
func (r *run) check(all, known findings) (tooLarge, tooSmall bool) {
	all.merge(known)
	gap, most := r.balance(all.total)
	excess := all.total.Bytes - min(most, all.total.Bytes) // a little is normal, as builds delete files too
	return float64(excess) >= smallGap*float64(r.Disk.TotalBytes), r.matters(gap, all.items)
}

// answer names what was found, and the space that it leaves unexplained.
func (r *run) answer(interim bool, all, known findings) incident.Survey {
	all.merge(known)
	gap, most := r.balance(all.total)
	survey := incident.Survey{Disk: r.Disk, Interim: interim, Partial: interim || all.total.Partial}
	for _, item := range slices.DeleteFunc(all.items, gone) {
		if item.Bytes > 0 || item.Inodes > 0 {
			survey.Items = append(survey.Items, r.withCrate(item))
		}
	}
	survey.Partial = shrinkTo(most, survey.Items) || survey.Partial

	rest := r.item("space that was not measured", "", gap)
	rest.Unaccounted = true
	switch {
	case survey.Partial && r.weigh(gap) > 0:
		survey.Items = append(survey.Items, rest)
	case r.matters(gap, survey.Items):
		rest.What = "space that no file accounts for, such as deleted files that are still open"
		survey.Items = append(survey.Items, rest)
	}
	survey.At = time.Now()
	return survey
}

// shrinkTo scales items down to a sum of most bytes, and reports whether it had
// to. Sizes can exceed the disk's when files share blocks, or move during a walk.
func shrinkTo(most uint64, items []incident.SurveyItem) bool {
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
