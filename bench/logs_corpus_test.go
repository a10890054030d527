//go:build bench

package bench

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/klauspost/compress/zstd"
)

var logWords = strings.Fields("serde tokio syn quote libc rand regex hyper bytes futures tracing clap memory error space parser " +
	"network signal write device macros derive core util sys runtime channel buffer config")

// writeJobLog writes job n's log, with about that many lines of downloads,
// compiling, warnings and tests. One job in ten fails by the host's fault, and
// three by their own.
func writeJobLog(w *bytes.Buffer, n, toolchain, lines int) {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	word := func() string { return logWords[random.IntN(len(logWords))] }
	const sha = "9053a8ad740a9e131b53ea98acecf68cf79134fe"
	builds, id := fmt.Sprintf("builds/worker-%d-tc%d", n%8, toolchain), fmt.Sprintf("%064x", random.Uint64())
	fmt.Fprintf(w, `[INFO] fetching crate crate%[1]d 1.0.0...
[INFO] testing crate%[1]d-1.0.0 against try#%[2]s for pr-1000
[INFO] extracting crate crate%[1]d 1.0.0 into /workspace/%[3]s/source
[INFO] running %[4]sCommand { std: CARGO_HOME="/workspace/cargo-home" RUSTUP_HOME="/workspace/rustup-home" "/workspace/cargo-home/bin/cargo" "+%[2]s" "fetch" "--manifest-path" "Cargo.toml", kill_on_drop: false }%[4]s
`, n, sha, builds, "`")
	for range lines / 5 {
		fmt.Fprintf(w, "[INFO] [stderr]   Downloaded %s-%s v0.%d.%d\n", word(), word(), random.IntN(20), random.IntN(99))
	}
	fmt.Fprintf(w, `[INFO] running %[3]sCommand { std: "docker" "create" "-v" "/var/lib/crater-agent-workspace/%[1]s/target:/opt/rustwide/target:rw,Z" "-v" "/var/lib/crater-agent-workspace/%[1]s/source:/opt/rustwide/workdir:ro,Z" "-v" "/var/lib/crater-agent-workspace/cargo-home:/opt/rustwide/cargo-home:ro,Z" "-m" "1610612736" "--network" "none" "ghcr.io/rust-lang/crates-build-env/linux@sha256:%[2]s" "sleep" "infinity", kill_on_drop: false }%[3]s
[INFO] [stdout] %[2]s
`, builds, id, "`")
	for range lines * 2 / 5 {
		fmt.Fprintf(w, "[INFO] [stderr]    Compiling %s-%s v0.%d.%d\n", word(), word(), random.IntN(20), random.IntN(99))
	}
	for range lines / 20 {
		fmt.Fprintf(w, `[INFO] [stdout] warning: unused variable: %[4]s%[1]s%[4]s
[INFO] [stdout]   --> src/%[2]s.rs:%[3]d:9
[INFO] [stdout]    |
[INFO] [stdout] %[3]d |     let %[1]s = self.%[2]s.lock().expect("failed to write the %[2]s");
[INFO] [stdout]    = note: %[4]s#[warn(unused_variables)]%[4]s on by default
[INFO] [stdout] 
`, word(), word(), random.IntN(900), "`")
	}
	switch n % 10 {
	case 0:
		fmt.Fprintf(w, "[INFO] [stdout] error: failed to write /opt/rustwide/target/debug/deps/%s.rmeta: No space left on device (os error 28)\n", word())
		fallthrough
	case 1, 2:
		fmt.Fprintf(w, "[INFO] [stdout] error[E0425]: cannot find value `%s` in this scope\n[INFO] [stderr] error: could not compile `crate%d` (lib)\n", word(), n)
	default:
		fmt.Fprintf(w, "[INFO] [stderr]     Finished `test` profile [unoptimized + debuginfo] target(s) in 9.1s\n[INFO] [stdout] running %d tests\n", lines/10)
		for range lines / 10 {
			fmt.Fprintf(w, "[INFO] [stdout] test %s::tests::%s_%s ... ok\n", word(), word(), word())
		}
		result := "ok"
		if n%10 == 3 {
			result = "FAILED"
		}
		fmt.Fprintf(w, "[INFO] [stdout] test result: %s. %d passed\n", result, lines/10)
	}
	fmt.Fprintf(w, "[INFO] running `Command { std: \"docker\" \"rm\" \"-f\" %q, kill_on_drop: false }`\n", id)
}

// oneLogEach makes each log another crate's.
func oneLogEach(n int) (name string, job int) {
	return fmt.Sprintf("error/reg/crate%d/1.0.0/beta.txt", n), n
}

// twoLogsEach pairs the logs as a report does. Every tenth crate is a regression,
// which is far more than a real run has.
func twoLogsEach(n int) (name string, job int) {
	job = n / 2
	comparison := []string{"error", "regressed", "build-fail", "test-fail", "test-pass"}[min(job%10, 4)]
	name = fmt.Sprintf("%s/reg/crate%d/1.0.0/%s.txt", comparison, job, []string{"1.90.0", "beta"}[n%2])
	if comparison == "regressed" && n%2 == 0 {
		job += 3 // which passes
	}
	return name, job
}

// writeReportArchive returns how many bytes of logs it packed.
func writeReportArchive(path string, logs int, member func(n int) (name string, job int)) (size int64, err error) {
	f, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	packed, err := zstd.NewWriter(f)
	if err != nil {
		return 0, err
	}
	archive := tar.NewWriter(packed)
	var log bytes.Buffer
	for n := 0; n < logs && err == nil; n++ {
		log.Reset()
		name, job := member(n)
		writeJobLog(&log, job, 1+n%2, 40)
		size += int64(log.Len())
		if err = archive.WriteHeader(&tar.Header{Name: name, Size: int64(log.Len())}); err == nil {
			_, err = archive.Write(log.Bytes())
		}
	}
	return size, errors.Join(err, archive.Close(), packed.Close())
}
