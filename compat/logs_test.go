package compat

// The logs that the tests feed to the daemon. Each pair is cut in the middle of
// its jobs: a release reads the first part, and today's daemon the second.
// Their times are over a day old, so the daemon always judges them by the present.

const diskFullJob = `[INFO] checking example/robot against try#bbbb for pr-1000
[INFO] running ` + "`" + `Command { std: "git" "clone" "/workspace/cache/git-repos/robot" "/workspace/builds/worker-3-tc2/source", kill_on_drop: false }` + "`" + `
[INFO] [stderr]     Updating git repository ` + "`https://github.com/example/meshes.git`" + `
[INFO] [stderr] error: could not write to '/workspace/cargo-home/git/checkouts/meshes-0123456789abcdef/1a2b3c4/arm.obj': No space left on device; class=Os (2)
`

const killedJob = `[INFO] checking hungry-1.0.0 against try#bbbb for pr-1000
[INFO] [stderr] error: could not compile hungry (lib)
[INFO] [stderr]   process didn't exit successfully: rustc --crate-name hungry src/lib.rs (signal: 9, SIGKILL: kill)
`

const damagedCache = "error: failed to read `/opt/rustwide/cargo-home/registry/src/index.crates.io-1949cf8c6b5b557f/itoa-1.0.0/Cargo.toml`: No such file or directory (os error 2)"

// At the cut, alpha has failed and is recorded, beta is in its second attempt,
// and one failure is recorded with candidates only. Afterwards that failure
// turns out to be gamma's, and beta fails.
const (
	streamBefore = `[2025-03-01T10:00:00Z INFO  crater::runner] running tasks in 3 threads...
[2025-03-01T10:00:00Z INFO  crater::runner::worker] worker-0 processing crate alpha-1.0.0
[2025-03-01T10:00:00Z INFO  crater::runner::worker] worker-1 processing crate example/beta
[2025-03-01T10:00:00Z INFO  crater::runner::worker] worker-2 processing crate gamma-0.2.0
[2025-03-01T10:00:01Z INFO  crater::runner::test] checking alpha-1.0.0 against master#aaaa for pr-1000
[2025-03-01T10:00:01Z INFO  crater::runner::test] checking example/beta against try#bbbb for pr-1000
[2025-03-01T10:00:01Z INFO  crater::runner::test] checking gamma-0.2.0 against master#aaaa for pr-1000
[2025-03-01T10:00:02Z ERROR crater::runner::worker] task check master#aaaa of crate alpha-1.0.0 failed
[2025-03-01T10:00:02Z ERROR crater::utils] ` + damagedCache + `
[2025-03-01T10:00:03Z INFO  crater::runner::worker] worker-0 processing crate delta-3.1.4
[2025-03-01T10:00:04Z INFO  crater::runner::test] checking delta-3.1.4 against master#aaaa for pr-1000
[2025-03-01T10:00:20Z INFO  crater::runner::worker] Retrying task check try#bbbb of crate example/beta [1/5]
[2025-03-01T10:00:20Z INFO  crater::runner::test] checking example/beta against try#bbbb for pr-1000
[2025-03-01T10:00:40Z INFO  rustwide::cmd] [stderr] ` + damagedCache + `
`
	streamAfter = `[2025-03-01T10:00:41Z ERROR crater::runner::worker] task check master#aaaa of crate gamma-0.2.0 failed
[2025-03-01T10:00:41Z ERROR crater::utils] command failed: exit status: 101
[2025-03-01T10:00:42Z INFO  crater::runner::worker] worker-2 processing crate epsilon-0.0.1
[2025-03-01T10:01:20Z ERROR crater::runner::worker] task check try#bbbb of crate example/beta failed
[2025-03-01T10:01:20Z ERROR crater::utils] ` + damagedCache + `
[2025-03-01T10:01:21Z INFO  crater::runner::worker] worker-1 processing crate zeta-1.1.0
`
)

// At the cut the job is in its second attempt, and has not failed.
const (
	retriedBefore = `[INFO] checking retried-2.0.0 against try#bbbb for pr-1000
[INFO] extracting crate into /workspace/builds/worker-4-tc2/source
[INFO] [stderr] error: failed to download from https://example.org/itoa: Could not resolve host: example.org
[INFO] checking retried-2.0.0 against try#bbbb for pr-1000
[INFO] extracting crate into /workspace/builds/worker-4-tc2/source
`
	retriedAfter = "[INFO] [stderr] " + damagedCache + "\n"
)

// Only a warning before the cut says why the job fails after it.
const (
	warnedBefore = `[INFO] checking warned-3.0.0 against try#bbbb for pr-1000
[INFO] extracting crate into /workspace/builds/worker-5-tc2/source
[INFO] [stderr]     Updating git repository ` + "`https://github.com/example/meshes.git`" + `
[INFO] [stderr] warning: spurious network error (1 try remaining): cannot extend packfile '/workspace/cargo-home/git/db/meshes-0123456789abcdef/objects/pack/pack_git2_1': No space left on device; class=Os (2)
`
	warnedAfter = "[INFO] [stderr] error: failed to get `meshes` as a dependency of package `warned v3.0.0`\n" +
		"[ERROR] command failed: exit status: 101\n"
)

// The job is recorded before the cut, and its last lines must not count it again.
const diskFullAfter = "[INFO] [stderr] error: unable to write file Cargo.toml\n"
