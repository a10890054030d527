package watcher

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func docker(words ...string) string {
	return agentLine("INFO", "rustwide::cmd", "running `Command { std: \"docker\" \""+strings.Join(words, `" "`)+"\" }`")
}

func boxID(worker int) string { return strings.Repeat(fmt.Sprint(worker), 64) }

// builds makes a worker's sandbox and starts cargo in it.
func builds(worker int) string {
	mount := fmt.Sprintf("/w/builds/worker-%d-tc1/target:/opt/rustwide/target:rw,Z", worker)
	return docker("create", "-v", mount, "image", "/opt/rustwide/cargo-home/bin/cargo", "+abc", "check") +
		prints("stdout", boxID(worker)) + docker("start", "-a", boxID(worker))
}

func ends(worker int) string {
	return docker("inspect", boxID(worker)) + docker("rm", "-f", boxID(worker))
}

func TestAFailureBelongsToTheSandboxThatEndsNext(t *testing.T) {
	three := takes(0, "a-1.0.0") + builds(0) + takes(1, "b-1.0.0") + builds(1) + takes(2, "yanked-1.0.0")
	full := prints("stderr", "error: failed to write /opt/rustwide/target/x: No space left on device")
	finished := prints("stderr", "    Finished `dev` profile [unoptimized] target(s) in 1s")
	failed := func(name string) string {
		return prints("stderr", "error: could not compile `"+name+"` (lib) due to 1 previous error")
	}
	killed := func(name string) string {
		return prints("stderr", "error: could not compile `"+name+"` (lib)") + prints("stderr", "Caused by:") +
			prints("stderr", "  process didn't exit successfully: `rustc --crate-name "+name+"` (signal: 9, SIGKILL: kill)")
	}
	script := func(name, said string) string {
		return prints("stderr", "error: failed to run custom build command for `"+name+" v1.0.0`") + prints("stderr", "Caused by:") +
			prints("stderr", "  process didn't exit successfully: `/opt/rustwide/target/debug/build/"+name+"-0/build-script-build` (exit status: 101)") +
			prints("stderr", "  --- stderr") + prints("stderr", "  "+said)
	}
	for name, c := range map[string]struct {
		text string
		// A name that starts with ? holds only if the engine says that the sandbox failed.
		want []string
	}{
		"alone":                       {full + ends(1), []string{"b-1.0.0"}},
		"past a neighbour's retry":    {full + retries("yanked-1.0.0") + starts("yanked-1.0.0") + ends(1), []string{"b-1.0.0"}},
		"past a neighbour's last try": {full + fails("yanked-1.0.0", "the crate depends on yanked dependencies") + ends(0), []string{"a-1.0.0"}},
		"two at once":                 {full + full + ends(1) + ends(0), []string{"a-1.0.0", "b-1.0.0"}},
		"two compilers killed":        {killed("serde") + ends(1) + killed("a") + ends(0), []string{"a-1.0.0", "b-1.0.0"}},
		"two with one line":           {full + ends(1) + ends(0), []string{"?000", "b-1.0.0"}},
		"beside one that finished":    {finished + full + ends(0) + ends(1), []string{"?000", "?111"}},
		"beside a crate's own error": {
			prints("stdout", "error[E0425]: cannot find value") + full + ends(0) + ends(1), []string{"a-1.0.0|b-1.0.0|yanked-1.0.0"},
		},
		"whose package cargo names": {
			prints("stdout", "error[E0425]: cannot find value") + failed("a") + full + ends(0) + ends(1),
			[]string{"b-1.0.0"},
		},
		"beside a build script's failure": {script("openssl-sys", "no such library") + full + ends(1) + ends(0), []string{"a-1.0.0|b-1.0.0|yanked-1.0.0"}},
		"beside a linker's": {
			prints("stdout", "error: linking with `cc` failed: exit status: 1") + failed("b") + full + ends(1) + ends(0), []string{"a-1.0.0"},
		},
		"in a package that cargo names": {full + failed("a") + ends(1), []string{"?111", "a-1.0.0"}},
		"in a build script":             {script("b", "cannot write: No space left on device (os error 28)"), []string{"b-1.0.0"}},
		"whose own errno is no fault":   {script("b", "Error: Input/output error (os error 5)") + ends(1), nil},
		"after a neighbour's panic": {
			prints("stdout", "thread 'x' panicked at src/lib.rs:1:1:") + strings.Replace(full, "No space left on device", "Input/output error", 1) + ends(0),
			[]string{"a-1.0.0"},
		},
		"minutes later": {
			full + failed("serde") + prints("stderr", "warning: build failed, waiting for other jobs to finish...") +
				strings.ReplaceAll(takes(3, "c-1.0.0")+ends(1), "T10:00", "T10:04"),
			[]string{"b-1.0.0"},
		},
		"a bad manifest takes no neighbour's line": {
			prints("stderr", "fatal: copy-fd: write returned: No space left on device") + fails("yanked-1.0.0", "invalid Cargo.toml syntax"),
			[]string{"a-1.0.0|b-1.0.0|yanked-1.0.0"},
		},
	} {
		for _, restart := range []bool{false, true} {
			var got []string
			for _, f := range liveRun(testRules(t), three+c.text, restart).Findings {
				if f.Crate == "" && f.Sandbox != "" {
					got = append(got, "?"+f.Sandbox[:3])
				} else {
					got = append(got, f.Crate+strings.Join(f.Candidates, "|"))
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("%s, restart %t: %s", name, restart, diff)
			}
		}
	}
}
