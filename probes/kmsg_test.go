package probes

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crater-sidecar/crater-sidecar/internal/kmsg"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestKernelRecords(t *testing.T) {
	text, err := os.ReadFile("testdata/kmsg.txt")
	rigtest.Check(t, err)
	var parser kmsgParser
	var got []killReport
	for line := range strings.Lines(string(text)) {
		record, fromKernel := kmsg.Parse(line)
		if !fromKernel {
			continue
		}
		if s, ok := parser.parse(record.Text); ok {
			got = append(got, s)
		}
	}
	id := strings.Repeat("ab", 32)
	want := []killReport{
		{scope: ScopeSandbox, container: id, victim: "rustc", limit: 1536 << 20},
		{scope: ScopeSandbox, container: id, victim: "a,task=b,pid=1", limit: 32 << 20},
		{scope: ScopeHost, container: id, victim: "rust-lld"},
		{scope: ScopeHost, victim: "cargo"},
		{scope: ScopeCgroup, container: id, victim: "cc1plus", limit: 8 << 30},
		{scope: ScopeCgroup, victim: "rustdoc"},
		{scope: ScopeHost, victim: "ld"},
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(killReport{})); diff != "" {
		t.Error(diff)
	}
}
