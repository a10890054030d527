package probes

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/kmsg"
)

// The kernel's words, from mm/oom_kill.c and mm/memcontrol.c. A process picks
// its own name, so each pattern takes the name last or between fixed text.
var (
	kmsgLimit   = regexp.MustCompile(`^memory: usage \d+kB, limit (\d+)kB`)
	kmsgSummary = regexp.MustCompile(`^oom-kill:constraint=(\w+),.*?,(?:oom_memcg=(.*?)|global_oom),task_memcg=(.*?),task=(.*),pid=(\d+),uid=\d+$`)
	kmsgKilled  = regexp.MustCompile(`^(Memory cgroup out of memory|Out of memory)[^:]*: Killed process (\d+) \((.*)\) total-vm:`)
	containerID = regexp.MustCompile(`[0-9a-f]{64}`)
)

// kmsgParser turns the kernel's records into killReports. A kill is a report with
// the limit, a summary, and a "Killed process" line; past ten in five seconds
// the kernel prints only that line.
type kmsgParser struct {
	limit   uint64 // of the report under way
	summary string // the process that the last summary named
}

func (p *kmsgParser) parse(text string) (killReport, bool) {
	if m := kmsgLimit.FindStringSubmatch(text); m != nil {
		kB, _ := strconv.ParseUint(m[1], 10, 64)
		p.limit = kB << 10
	}
	if m := kmsgSummary.FindStringSubmatch(text); m != nil {
		s := killReport{source: fromKernel, scope: ScopeHost, container: containerID.FindString(m[3]), victim: m[4]}
		if m[1] == "CONSTRAINT_MEMCG" {
			s.scope, s.limit = ScopeCgroup, p.limit
			if s.container != "" && strings.Contains(m[2], s.container) {
				s.scope = ScopeSandbox
			}
		}
		p.limit, p.summary = 0, m[5]
		return s, true
	}
	if m := kmsgKilled.FindStringSubmatch(text); m != nil && m[2] != p.summary {
		s := killReport{source: fromKernel, scope: ScopeCgroup, victim: m[3]}
		if m[1] == "Out of memory" {
			s.scope = ScopeHost
		}
		return s, true
	}
	return killReport{}, false
}

// followKmsg reports the kills that the kernel logs from now until ctx ends. It
// returns at once where the log cannot be read: the other sources stand in.
func followKmsg(ctx context.Context, path string, report func(killReport)) {
	var parser kmsgParser
	kmsg.Follow(ctx, path, func(r kmsg.Record) {
		// A record's own stamp is on a clock that drifts from every other.
		if s, ok := parser.parse(r.Text); ok {
			s.at = time.Now()
			report(s)
		}
	})
}
