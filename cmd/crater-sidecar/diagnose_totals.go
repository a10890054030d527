package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/page"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const (
	// maxTallied bounds the names in a tally, and topTallied is how many are shown.
	maxTallied = 8192
	topTallied = 10
)

// diagnoseTotals sums up a run of diagnose in bounded memory.
type diagnoseTotals struct {
	read, shown         int
	causes, deps, paths nameTally
}

func newDiagnoseTotals() *diagnoseTotals {
	return &diagnoseTotals{causes: nameTally{}, deps: nameTally{}, paths: nameTally{}}
}

func (t *diagnoseTotals) add(job crater.Job) {
	t.shown++
	cause := string(job.Cause)
	if job.Area != "" {
		cause += " (" + string(job.Area) + ")"
	}
	t.causes.add(cause)
	t.deps.add(job.GitDependency)
	t.paths.add(pathGroup(job.Path))
}

func (t *diagnoseTotals) print(w io.Writer) {
	if t.shown == 0 {
		fmt.Fprintf(w, "No job matches, of %d read.\n", t.read)
		return
	}
	t.causes.print(w, "cause", len(t.causes), t.read)
	if t.shown < t.read {
		fmt.Fprintf(w, "%d shown, of %d read.\n", t.shown, t.read)
	}
	for _, part := range []struct {
		title string
		names nameTally
	}{{"git dependency in disk failures", t.deps}, {"path in disk failures", t.paths}} {
		if len(part.names) > 0 {
			fmt.Fprintln(w)
			part.names.print(w, part.title, topTallied, t.read)
		}
	}
}

// nameTally counts names. When it is full it drops the rarer half, so the counts of
// common names stay exact and others may be too low.
type nameTally map[string]int

func (t nameTally) add(name string) {
	if name == "" {
		return
	}
	t[name]++
	if len(t) > maxTallied {
		for _, rare := range t.sorted()[maxTallied/2:] {
			delete(t, rare)
		}
	}
}

func (t nameTally) sorted() []string {
	return slices.SortedFunc(maps.Keys(t), func(a, b string) int { return cmp.Or(t[b]-t[a], strings.Compare(a, b)) })
}

func (t nameTally) print(w io.Writer, title string, rows, total int) {
	out := page.PlainTable()
	out.SetOutputMirror(w)
	out.SetColumnConfigs([]table.ColumnConfig{{Number: 3, Align: text.AlignRight, AlignHeader: text.AlignRight}})
	out.AppendHeader(table.Row{title, "jobs", "share"})
	for _, name := range t.sorted()[:min(rows, len(t))] {
		out.AppendRow(table.Row{name, t[name], fmt.Sprintf("%.1f%%", 100*float64(t[name])/float64(total))})
	}
	out.Render()
}

// pathGroup names the folder that a path is in, alike for every worker and for
// each of the workspace's names.
func pathGroup(path string) string {
	if folder := rustwide.FolderOf(path); folder != "" {
		return folder
	}
	if strings.HasPrefix(path, "/tmp/") {
		return "/tmp"
	}
	const depth = 5 // as in /var/lib/containerd/PLUGIN
	parts := strings.Split(path, "/")
	return strings.Join(parts[:min(len(parts), depth)], "/")
}
