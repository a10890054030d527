package judge

import (
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/probes"
)

func TestMemory(t *testing.T) {
	logged := time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)
	at := func(seconds int) time.Time { return logged.Add(time.Duration(seconds) * time.Second) }
	type readings = []probes.Reading[probes.Memory]
	reading := func(seconds int, availablePercent, kills uint64) probes.Reading[probes.Memory] {
		return probes.Reading[probes.Memory]{At: at(seconds), State: probes.StateOK, Value: probes.Memory{
			TotalBytes: 100 << 30, AvailableBytes: availablePercent << 30, OOMKills: kills,
		}}
	}
	quiet := readings{reading(-60, 50, 2), reading(-15, 50, 3), reading(-5, 50, 3), reading(1, 50, 3), reading(20, 50, 4)}
	counted := readings{reading(-15, 50, 3), reading(1, 50, 4)}
	starved := readings{reading(-15, 50, 3), reading(-1, 2, 3), reading(1, 30, 4)}
	thrashing, uncounted := reading(1, 50, 4), reading(1, 50, 0)
	thrashing.Value.Pressure, uncounted.Value.Uncounted = 0.9, true
	kill := func(seconds int, scope probes.Scope, worker string) []probes.Kill {
		return []probes.Kill{{At: at(seconds), Scope: scope, Worker: worker, Victim: "rustc", LimitBytes: 1536 << 20}}
	}
	const mine, theirs = "worker-1-tc0", "worker-10-tc0"
	superseded := kill(-8, probes.ScopeSandbox, mine)
	superseded[0].Superseded = at(-5)

	type outcome struct {
		incident.Verdict
		incident.Resource
		crater.Blame
		incident.Severity
	}
	limit := outcome{incident.Confirmed, incident.SandboxMemory, crater.BlameSandboxLimit, incident.Info}
	host := outcome{incident.Confirmed, incident.HostMemory, crater.BlameHost, incident.Critical}
	unsure := outcome{incident.Unconfirmed, incident.HostMemory, crater.BlameUnknown, incident.Warning}
	refuted := outcome{incident.Refuted, incident.HostMemory, crater.BlameUnknown, incident.Warning}
	routine := outcome{incident.Unconfirmed, incident.HostMemory, crater.BlameUnknown, incident.Info}
	for name, c := range map[string]struct {
		worker  string
		refused bool // an allocation failed, and nothing was killed
		kills   []probes.Kill
		history readings
		want    outcome
	}{
		"own limit":                       {worker: mine, kills: kill(0, probes.ScopeSandbox, mine), history: counted, want: limit},
		"own limit on a starved host":     {worker: mine, kills: kill(0, probes.ScopeSandbox, mine), history: starved, want: limit},
		"own limit, reported late":        {worker: "worker-1", kills: kill(-100, probes.ScopeSandbox, mine), want: limit},
		"own limit, beside a host kill":   {worker: mine, kills: append(kill(-1, probes.ScopeSandbox, mine), kill(0, probes.ScopeHost, "")...), want: limit},
		"another worker's limit":          {worker: "worker-1", kills: kill(0, probes.ScopeSandbox, theirs), history: counted, want: unsure},
		"the other toolchain's limit":     {worker: "worker-1-tc1", kills: kill(0, probes.ScopeSandbox, mine), history: counted, want: unsure},
		"the worker's previous job":       {worker: mine, kills: superseded, history: counted, want: unsure},
		"the worker's next job":           {worker: mine, kills: kill(9, probes.ScopeSandbox, mine), history: quiet, want: refuted},
		"unknown worker, same moment":     {kills: kill(0, probes.ScopeSandbox, mine), want: limit},
		"unknown worker, old kill":        {kills: kill(-30, probes.ScopeSandbox, mine), history: quiet, want: refuted},
		"an unrelated cgroup":             {kills: kill(0, probes.ScopeCgroup, ""), history: counted, want: unsure},
		"a cgroup above the sandbox":      {worker: mine, kills: kill(0, probes.ScopeCgroup, mine), want: host},
		"host kills in this sandbox":      {worker: mine, kills: kill(0, probes.ScopeHost, mine), history: counted, want: host},
		"host kills outside any sandbox":  {worker: mine, kills: kill(0, probes.ScopeHost, ""), want: host},
		"host kills in another sandbox":   {worker: mine, kills: kill(0, probes.ScopeHost, theirs), history: starved, want: unsure},
		"unnamed limit, roomy host":       {worker: mine, kills: kill(0, probes.ScopeUnknown, mine), history: readings{thrashing}, want: limit},
		"unnamed limit, starved host":     {worker: mine, kills: kill(0, probes.ScopeUnknown, mine), history: starved, want: host},
		"only counters, starved host":     {history: starved, want: host},
		"only counters, roomy host":       {history: counted, want: unsure},
		"kill -9":                         {history: quiet, want: refuted},
		"kill -9 on a starved host":       {history: readings{reading(-15, 2, 3), reading(1, 2, 3)}, want: refuted},
		"no kill since boot":              {history: readings{reading(1, 50, 0)}, want: refuted},
		"readings begin too late":         {history: readings{reading(0, 50, 3), reading(1, 50, 3)}, want: unsure},
		"readings end too soon":           {history: readings{reading(-15, 50, 0), reading(0, 50, 0)}, want: unsure},
		"a kernel that does not count":    {history: readings{uncounted}, want: unsure},
		"no readings":                     {history: readings{{At: at(1), State: probes.StateHung}}, want: unsure},
		"refused allocation, roomy host":  {refused: true, history: quiet, want: routine},
		"refused allocation, host is out": {refused: true, history: starved, want: host},
	} {
		r := ruleOnMemory(crater.Finding{Job: crater.Job{Worker: c.worker}, At: logged, Killed: !c.refused}, c.kills, c.history)
		if got := (outcome{r.Verdict, r.Resource, r.Blame, r.Severity}); got != c.want || r.Reason == "" {
			t.Errorf("%s: got %v (%s), want %v", name, got, r.Reason, c.want)
		}
		if c.want == limit && (r.Victim != "rustc" || r.LimitBytes != 1536<<20) {
			t.Errorf("%s: the victim is %q and the limit %d", name, r.Victim, r.LimitBytes)
		}
	}
}

func TestEachToolchainsFailureGetsItsOwnKill(t *testing.T) {
	first := time.Date(2026, 8, 20, 10, 0, 0, 0, time.UTC)
	kills := []probes.Kill{
		{At: first, Scope: probes.ScopeSandbox, Worker: "worker-1-tc1"},
		{At: first.Add(time.Second), Scope: probes.ScopeSandbox, Worker: "worker-1-tc2"},
	}
	for _, want := range kills {
		if got, ok := onlyKillFor(crater.Finding{At: want.At.Add(50 * time.Millisecond), Killed: true}, kills); !ok || got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
