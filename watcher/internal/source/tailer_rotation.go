package source

import (
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// rotatedName takes apart a name that has a number, a date or a word after the
// log's own, or before or after its extension.
var rotatedName = regexp.MustCompile(`^(.+?)(?:\.\d{1,4}|[-.]\d{8,}(?:-\d+)?|[-.]\d{4}-\d\d-\d\d(?:[-T_][\d.:-]+?)?|\.old|\.bak)(\.log)?$`)

// liveName returns the log beside path that path is named as an older part of,
// or nothing.
func liveName(path string) string {
	m := rotatedName.FindStringSubmatch(filepath.Base(path))
	if m == nil {
		return ""
	}
	live := filepath.Join(filepath.Dir(path), m[1]+strings.TrimPrefix(m[2], filepath.Ext(m[1])))
	if stat, err := statPath(live); err != nil || stat.kind != unix.S_IFREG {
		return ""
	}
	return live
}

func isRotated(path string) bool { return liveName(path) != "" }

// truncated reports a gap, and starts c's file again. A copy beside it would not close the
// gap: logrotate's copytruncate loses what is written between its two steps.
func (t *tailer) truncated(c *cursor) {
	c.size = c.Offset // the unfinished line is gone
	if !c.Binary {
		t.activate(c)
		t.reportLost(c, c.name+" was truncated")
	}
	if c.sink != nil && !c.sink.Interleaved() {
		f := c.file
		c.file = nil
		t.endLog(c)
		c.file = f
	}
	c.Offset, c.Check, c.Midline, c.Binary = 0, 0, false, false
	c.Generation++
	t.moved()
}

// reportLost reports a gap, unless c was one job's log among many, which come and go.
func (t *tailer) reportLost(c *cursor, reason string) {
	if c.sink.Interleaved() || c.Path == t.source {
		t.out.Gap(c.lastRead, reason)
	}
	c.sink.Lost()
	c.Written = 0 // so that checkSkipped reports no second gap
}

// replaceRotated finishes the files whose name c has taken. If they held an agent's stream,
// c takes over their sink.
func (t *tailer) replaceRotated(ctx context.Context, c *cursor) {
	for _, old := range slices.Clone(t.active) {
		if old == c || old.Path != c.name {
			continue
		}
		if old.file != nil {
			t.checkOpen(ctx, old)
		} else if !t.finishRenamed(ctx, old) {
			t.reportLost(old, old.Path+" was replaced")
		}
		if old.Offset > 0 {
			c.Written, c.lastRead = old.Written, old.lastRead
		}
		switch sink := t.detach(old); {
		case sink == nil:
		case sink.Interleaved() && (old.Offset > 0 || c.sink == nil):
			if c.sink != nil {
				c.sink.End()
			}
			c.sink, c.Path = sink, c.name
			t.activate(c)
		default:
			sink.End()
		}
	}
}

// eachSibling passes on the files beside path whose names start like its own.
func eachSibling(ctx context.Context, path string, use func(name string)) {
	stem := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	_ = eachEntry(ctx, filepath.Dir(path), func(name string) { // a folder that cannot be read has none
		if name != path && strings.HasPrefix(filepath.Base(name), stem) {
			use(name)
		}
	})
}

// finishRenamed reads the rest of a file that was renamed while it was closed. It reports
// false if the file is no longer beside its old name.
func (t *tailer) finishRenamed(ctx context.Context, c *cursor) (finished bool) {
	eachSibling(ctx, c.Path, func(name string) {
		f, stat, err := openFile(name)
		if err != nil {
			return
		}
		defer f.Close()
		if stat.key == c.Key && !finished {
			finished = t.readLines(ctx, c, f, stat.size) == nil
			c.size, c.Written = c.Offset, stat.written
		}
	})
	return finished
}

// checkSkipped reports a gap if a whole file of c's stream was written and
// rotated away since c was last read.
func (t *tailer) checkSkipped(ctx context.Context, c *cursor) {
	if c.Written == 0 || c.name != t.source && (c.sink == nil || !c.sink.Interleaved()) {
		return
	}
	skipped := ""
	eachSibling(ctx, c.name, func(name string) {
		stat, err := statPath(name)
		if err == nil && stat.size > 0 && stat.written > c.Written && t.known[stat.key] == nil && liveName(name) == c.name {
			skipped = name
		}
	})
	if skipped != "" {
		t.activate(c)
		t.reportLost(c, skipped+" was rotated away before it was read")
	}
}
