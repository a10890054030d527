package classify

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

const cargoGit, cargoRegistry = rustwide.CargoHome + "/git/", rustwide.CargoHome + "/registry/"

// otherErrno lists the reasons for a failed write that are not a full disk.
var otherErrno = []string{
	"permission denied", "read-only", "not permitted", "no such file", "too long", "input/output error",
	"is a directory", "invalid argument", "broken pipe", "file exists",
}

// gitWriteFailures lists how the git program says that a write failed, often with no reason.
var gitWriteFailures = []string{
	"error: unable to write file ", "unable to write new index file", "unable to write new_index file",
	"unable to write loose object file", "unable to write sha1 file", "cannot extend packfile", "failed to write new configuration file",
	"could not create leading directories",
}

// signatures is every failure wording known. To add one, put a phrase in the
// rule that fits; phrase.FastLength bytes or more keep matching fast.
var signatures = []rule{
	// A full disk, or no inodes or quota left.
	{cause: crater.CauseDiskFull, phrases: []string{
		"no space left on device", "(os error 28)", "kind: StorageFull", "Kind(StorageFull)", "Os { code: 28,", "[Errno 28] ", "code: 'ENOSPC'",
		"code ENOSPC", "Error: ENOSPC", "failed, errno=28",
		"(os error 122)", "kind: QuotaExceeded", "FilesystemQuotaExceeded", "no storage space",
		"There is not enough space on the disk", "(os error 112)", // Windows
		"write error. Out of diskspace",                        // git
		"database or disk is full", "because database is full", // SQLite
		"You don't have enough free space in", // apt
		"fatal error LNK1180", "fatal error LNK1108",
	}},
	{cause: crater.CauseDiskFull, phrases: []string{"SQLITE_FULL"}, without: []string{"sqlite_full`", "sqlite_full_", "_sqlite_full", "::sqlite_full"}},
	{cause: crater.CauseDiskFull, phrases: []string{"disk quota exceeded", "disc quota exceeded"}, without: []string{"session key", "keyring"}},
	{cause: crater.CauseDiskFull, phrases: []string{"Quota exceeded"}, with: []string{"write", "writing", "create"}, without: []string{"api", "429", "rate", "session key", "keyring"}},
	{cause: crater.CauseDiskFull, alsoInProse: true, phrases: []string{
		"out of disk space", "out of diskspace", "not enough disk space", "insufficient disk space", "not enough free space",
		"not enough free disk", "disk is full", "filesystem is full", "file system is full", ": disk full",
	}},
	{cause: crater.CauseDiskFull, alsoInProse: true, phrases: []string{"no space left", "not enough space on"}, without: []string{
		"buffer", "the stack", "heap", "queue", "arena", "slice", "array", "vector",
	}},
	{cause: crater.CauseDiskFull, area: crater.AreaDocker, phrases: []string{"free data blocks which is less than minimum required"}},
	// A full disk that does not say so. A linker maps its output file, and
	// gets SIGBUS when no block is left for a page.
	{cause: crater.CauseDiskFull, linker: true, phrases: []string{"terminated with signal 7 [Bus error]", "unable to execute command: Bus error"}},
	{cause: crater.CauseDiskFull, linker: true, phrases: []string{"(signal: 7, SIGBUS", "signal: 7 (SIGBUS)"}, with: []string{"linking with", "lld", "mold"}},
	{cause: crater.CauseDiskFull, phrases: []string{"failed to write to an output file. Disk full?"}}, // mold, on SIGBUS
	{cause: crater.CauseDiskFull, phrases: []string{": Wrote only "}, with: []string{"tar"}},
	{cause: crater.CauseDiskFull, rank: RankGuess, without: otherErrno, phrases: gitWriteFailures},
	{cause: crater.CauseDiskFull, rank: RankGuess, without: otherErrno, phrases: []string{
		"IO failure on output stream", "final close failed", "You are running out of disk space",
	}},
	{cause: crater.CauseDiskFull, rank: RankGuess, phrases: []string{"couldn't write '"}, with: []string{".lock'"}, without: otherErrno}, // git's refs

	// Memory: a process was killed.
	{cause: crater.CauseOutOfMemory, killed: true, blame: crater.BlameSandboxLimit, signals: SignalFailed, phrases: []string{
		"container ran out of memory", "Memory cgroup out of memory", `"OOMKilled": true`, `"OOMKilled":true`, "Reason: OOMKilled",
	}},
	{cause: crater.CauseOutOfMemory, killed: true, blame: crater.BlameHost, phrases: []string{"Out of memory: Kill"}, without: []string{"cgroup"}},
	{cause: crater.CauseOutOfMemory, killed: true, phrases: []string{
		"signal: 9, SIGKILL", "signal: 9 (SIGKILL)", "(signal: 9)", "terminated with signal 9", "terminated by signal 9", "killed by signal 9",
		"Killed signal terminated program", "internal compiler error: Killed", "internal error: Killed", "unable to execute command: Killed",
		"Subprocess killed", "invoked oom-killer", "died with <Signals.SIGKILL", "terminated by signal SIGKILL", "Compiler killed by signal",
	}},
	{cause: crater.CauseOutOfMemory, killed: true, rank: RankGuess, phrases: []string{
		"exit status: 137", "exit code: 137", "exit code 137", "exit status 137", "exited with code 137", "non-zero code: 137",
		"] Error 137", "signal: killed", "unix_wait_status(9)",
	}},
	// Memory: an allocation was refused.
	{cause: crater.CauseOutOfMemory, phrases: []string{"memory allocation of "}, with: []string{"bytes failed"}},
	// A test gets ENOMEM from many limits, and the engine from a kernel that is out of cgroups.
	{cause: crater.CauseOutOfMemory, testMayPrint: true, without: []string{"static tls", "/sys/fs/cgroup"}, phrases: []string{
		"cannot allocate memory", "(os error 12)", "kind: OutOfMemory", "Os { code: 12,", "[Errno 12] ",
	}},
	{cause: crater.CauseOutOfMemory, phrases: []string{
		"LLVM ERROR: out of memory", "out of memory allocating", "virtual memory exhausted", ": memory exhausted",
		"instance of 'std::bad_alloc'", "of type std::bad_alloc", "what():  std::bad_alloc", "Out of memory, malloc failed", "Out of memory, realloc failed",
		"JavaScript heap out of memory", "java.lang.OutOfMemoryError", "runtime: out of memory", "allocator memory exhausted",
		"compiler is out of heap space", "The paging file is too small", "(os error 1455)", "<jemalloc>: Error in malloc", "fatal error LNK1102",
	}},
	{cause: crater.CauseOutOfMemory, blame: crater.BlameHost, phrases: []string{"not enough memory to build"}}, // docs.rs
	{cause: crater.CauseOutOfMemory, alsoInProse: true, without: []string{"cuda", "gpu", "out of memory bounds"}, phrases: []string{
		"out of memory", "failed to allocate memory", "unable to allocate memory", "memory allocation failed", "insufficient memory", "not enough memory",
	}},

	// Docker and containerd.
	{cause: crater.CauseDocker, area: crater.AreaDocker, phrases: []string{
		"Error response from daemon", "Cannot connect to the Docker daemon", "failed to connect to the docker API",
		"while trying to connect to the Docker", "Is the docker daemon running", "error during connect:",
		"error waiting for container", "Error: No such container", "Error: No such object", "Error: No such image",
		"OCI runtime create failed", "OCI runtime exec failed", "OCI runtime start failed", "failed to create shim", "failed to create task for container",
		"failed to register layer", "failed to extract layer", "error creating overlay mount", "error pulling image configuration",
		"Error processing tar file", "failed to start containers", "containerd.sock: connect", "containerd.sock: timeout", "ttrpc: closed",
		"sandbox container could not be created", "failed to pull the sandbox image", "sandbox image missing from the local system",
		"invalid output of `docker inspect`", "invalid output returned by `docker inspect`", "the workspace is not mounted from outside",
		"docker is not currently up", "docker is not running",
	}},
	{cause: crater.CauseDocker, rank: RankGuess, phrases: []string{"command `\"docker\" \"create\"", "command `\"docker\" \"pull\"", "command `\"docker\" \"inspect\""}},

	// A failing disk, or a host with no threads or descriptors left.
	{cause: crater.CauseHostFault, crateMayPrint: true, phrases: []string{
		"Input/output error", "Structure needs cleaning", "Bad message (os error 74)", "Stale file handle", "Stale NFS file handle",
		"Transport endpoint is not connected", "Too many open files", "No file descriptors available", "disk I/O error",
		"unable to create thread", "cannot create thread", "can't start new thread", "pthread_create failed", "error: cannot fork", "fork: retry: ", "fork: Cannot allocate",
		"thread failed to start", "shared object file: Error 24", "shared object file: Error 23",
	}},
	{cause: crater.CauseHostFault, crateMayPrint: true, phrases: []string{"Resource temporarily unavailable"},
		with: []string{"spawn", "fork", "thread", "exec", "clone", "os error 11", "system_error", "what():", "could not"}, without: []string{" lock", "flock", "socket"}},
	{cause: crater.CauseHostFault, crateMayPrint: true, place: writable, phrases: []string{"Read-only file system", "ReadOnlyFilesystem"}},
	{cause: crater.CauseHostFault, crateMayPrint: true, place: hostOnly, rank: RankGuess, phrases: []string{"Permission denied"}, without: []string{"publickey", "/../"}},

	// Something in cargo-home, rustup-home or a target is missing or broken.
	{cause: crater.CauseCacheDamaged, phrases: []string{
		"attempting to make an HTTP request, but --frozen", "attempting to update a git repository, but --frozen",
		"in the offline mode (--frozen)", "in offline mode (--frozen)", "failed to unpack package", "failed to verify the checksum of", "failed to iterate over archive",
		"corrupt deflate stream", "corrupt gzip stream", "index file corrupt", "index file smaller than expected", "fatal: bad object HEAD",
		"failed to parse loose object", "database disk image is malformed",
		"Missing manifest in toolchain",
	}},
	{cause: crater.CauseCacheDamaged, compiler: true, phrases: []string{"found invalid metadata files for crate", "corrupt metadata encountered in"}},
	{cause: crater.CauseCacheDamaged, phrases: []string{"attempting to make an HTTP request, but --offline", "you are in the offline mode"}, rank: RankNetwork},
	{cause: crater.CauseCacheDamaged, phrases: []string{"object file ", "loose object ", "inflate: data stream error"}, with: []string{" is empty", " is corrupt", "inflate:"}},
	{cause: crater.CauseCacheDamaged, compiler: true, rank: RankGuess, phrases: []string{"couldn't create a temp dir: No such file"}, with: []string{rustwide.SandboxMount + "/" + rustwide.Target + "/"}},
	{cause: crater.CauseCacheDamaged, compiler: true, phrases: []string{"extern location for "}, with: []string{"does not exist"}},
	{cause: crater.CauseCacheDamaged, with: []string{cargoGit, cargoRegistry, rustwide.GitRepos + "/"}, phrases: []string{
		"failed to make directory", "failed to create directory `", "could not find repository", "failed to resolve path",
		"does not appear to be a git repository", "not a git repository",
	}},
	{cause: crater.CauseCacheDamaged, phrases: []string{"failed to open `"}, with: []string{rustwide.RegistryFiles + "/", ".cargo-ok"}},
	{cause: crater.CauseCacheDamaged, compiler: true, rank: RankGuess, with: []string{cargoGit, cargoRegistry}, without: []string{"/../"}, phrases: []string{
		"/Cargo.toml`: No such file", "/src/lib.rs: No such file", "/src/lib.rs`: No such file",
	}},
	{cause: crater.CauseCacheDamaged, rank: RankNetwork, phrases: []string{"failed to read `", "unable to read "}, with: []string{rustwide.RegistrySources + "/", rustwide.GitDBs + "/"}},

	{cause: crater.CauseCacheDamaged, crateMayPrint: true, compiler: true, place: inOutput, without: []string{"couldn't read"}, phrases: []string{
		"No such file or directory", "memory map must have a non-zero length", "file format not recognized", "file not recognized", "file is too short", "file too short",
		"file truncated", "unknown file type", "malformed archive", "invalid archive", "archive is truncated", "truncated or malformed",
		"goes past the end of the file", "invalid ELF header", "Exec format error", "file is empty", "file is too small", "file too small",
	}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, place: inCache, phrases: []string{`found: ` + "`" + `\u{0}`, `character ` + "`" + `\u{0}`, `string: ` + "`" + `\u{0}`}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, place: inGitCache, phrases: []string{
		"class=Zlib (", "class=Index (", "class=Config (", "class=Repository (", "class=Object (", "corrupted loose", "corrupted packed", "corrupt loose", "invalid pack file",
		"bad signature", "failed to inflate", "object hash mismatch", "failed to read pack", "bad config line", "is too small to", "is far too short",
	}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, phrases: []string{"corrupted loose reference", "corrupted packed references", "invalid gzip header", "; class=Zlib ("}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, place: inCache, phrases: []string{"error while loading shared libraries"}},
	// Crater's own target. Any other is one that the crate has asked for.
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, phrases: []string{"the `x86_64-unknown-linux-gnu` target may not be installed"}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, phrases: []string{
		"'rustc' is not installed", "'cargo' is not installed", "'rustdoc' is not installed", "the 'rustc' binary, normally", "the 'cargo' binary, normally",
		"shared libraries: librustc_driver", "shared libraries: libLLVM", "`rustc -vV` (never executed)",
	}},
	{cause: crater.CauseCacheDamaged, crateMayPrint: true, phrases: []string{"error: toolchain '"}, with: []string{"is not installed"}},

	// The network. In a sandbox there is none, and these say nothing.
	{cause: crater.CauseNetwork, phrases: []string{
		"spurious network error", "network failure seems to have happened", "Could not resolve host", "Couldn't resolve host", "Could not resolve proxy",
		"failed to resolve address", "failure in name resolution", "failed to lookup address", "Name or service not known", "dns error: ",
		"Timeout was reached", "Operation timed out", "Connection timed out", "Operation too slow", "Connection reset by peer", "Connection refused",
		"Network is unreachable", "No route to host", "Couldn't connect to server", "Could not connect to server", "Failed to connect to ",
		"SSL connect error", "SSL_ERROR_SYSCALL", "gnutls_handshake() failed", "GnuTLS recv error", "TLS handshake timeout", "class=Net (12)", "class=Ssl (16)",
		"error: RPC failed", "fatal: early EOF", "remote end hung up unexpectedly", "unexpected disconnect while reading",
		"Failure when receiving data from the peer", "Transferred a partial file", "in the HTTP/2 framing layer", "in the HTTP2 framing layer", "Empty reply from server",
		"error sending request for url", "could not download file from", "failed to download from `", "failed to download any data for",
		"The requested URL returned error: 5", "The requested URL returned error: 429", "unexpected http status code: 5", "HTTP status server error",
		"failed to get 200 response from", "failed to get successful HTTP response", "502 Bad Gateway", "503 Service Unavailable", "504 Gateway Time",
		"error: failed to download `", "download of config.json failed",
	}},
	{cause: crater.CauseNetwork, phrases: []string{"; class=Http (", "SSL error: s"}, without: []string{"code: 401", "code: 403", "code: 404", "code=auth"}},
	{cause: crater.CauseNetwork, phrases: []string{"Status code "}, with: []string{"indicates failure"}},

	// The harness's limits.
	{cause: crater.CauseTimeout, signals: SignalFailed, with: []string{" seconds", "secs"}, phrases: []string{
		"no output for ", "command timed out after ", "process killed after ",
	}},
	{cause: crater.CauseTimeout, signals: SignalFailed, phrases: []string{
		"has exceeded the maximum execution time", "No output has been received in the last", "Too long with no output",
		"job exceeded the maximum time limit", "failed to kill the process with PID",
	}},
	{cause: crater.CauseLogOverflow, phrases: []string{
		"too much data in the log, truncating it", "too many lines in the log, truncating it", "exceeded the maximum log length",
	}},

	// The compiler itself.
	{cause: crater.CauseCompilerCrash, signals: SignalFailed, phrases: []string{
		"internal compiler error", "the compiler unexpectedly panicked", "rustc interrupted by SIG", "query stack during panic",
	}},
	{cause: crater.CauseCompilerCrash, phrases: []string{"thread 'rustc'", "thread 'rustdoc'"}, with: []string{"overflowed its stack"}},
	{cause: crater.CauseCompilerCrash, crateMayPrint: true, phrases: []string{"has overflowed its stack"},
		with: []string{"'<unknown>'", "'<unnamed>'", "'opt ", "'lto ", "'thin ", "'codegen", "'coordinator'", "'rustc", "'llvm"}},
	{cause: crater.CauseCompilerCrash, phrases: []string{"rustc unexpectedly overflowed its stack", "increase rustc's stack size"}},
	{cause: crater.CauseCompilerCrash, crateMayPrint: true, phrases: []string{": Assertion `", "UNREACHABLE executed"}, with: []string{"llvm", "rustc: "}},
	{cause: crater.CauseCompilerCrash, crateMayPrint: true, phrases: []string{"panicked at src/tools/cargo/", "panicked at src/cargo/"}},
	// A procedural macro panics on the compiler's thread too.
	{cause: crater.CauseCompilerCrash, rank: RankOverflow, phrases: []string{"thread 'rustc'", "thread 'rustdoc'"}, with: []string{"panicked"}},
	{cause: crater.CauseCompilerCrash, rank: RankCrate, phrases: []string{"LLVM ERROR:", "PLEASE submit a bug report to", "terminated with signal 11"}},

	// The crate.
	{cause: crater.CauseTestFailure, signals: SignalFailed | SignalTestsFailed, phrases: []string{
		"test result: FAILED", "error: test failed", "error: doctest failed", "error: test run failed", "error: bench failed",
		" target failed:", " targets failed:",
	}},
	{cause: crater.CauseTestFailure, signals: SignalTesting, phrases: []string{" stdout ----"}}, // heads a failed test's output
	{cause: crater.CauseBuildError, rank: RankCrate, signals: SignalFailed, phrases: []string{
		"failed to select a version for", "no matching package named", "failed to parse manifest at", "failed to parse lock file",
		"needs to be updated but --", "cannot update the lock file", "cyclic package dependency", "is not supported by the following package",
		"cannot be built because it requires rustc",
		"proc macro panicked", "proc-macro derive panicked", "custom attribute panicked", "requires the Cargo feature called",
		"no matching package found", "no targets specified in the manifest", "believes it's in a workspace when", "requires the features: ",
		"class=Reference (4); code=NotFound", "failed to authenticate when downloading", "could not read Username for", "Repository not found",
	}},
	{cause: crater.CauseBuildError, rank: RankLabel, signals: SignalFailed, phrases: []string{
		"invalid Cargo.toml syntax", "missing Cargo.toml", "can't fetch private git repositories",
		"the crate depends on yanked", "the crate depends on missing", "the crate has a broken lockfile", "task result to broken:yanked",
	}},
	{cause: crater.CauseTestFailure, rank: RankSymptom, phrases: []string{"assertion failed", "assertion `left"}},
	{cause: crater.CauseBuildError, signals: SignalFailed | SignalBuildScript | SignalReplay, phrases: []string{"failed to run custom build command"}},
	{cause: crater.CauseBuildError, signals: SignalFailed, phrases: []string{
		"could not compile `", "could not document `", "error: aborting due to", "error: linking with `", "error: build failed",
		"object not found - no match for id", "broken dependencies:", "failed to load manifest for", "error: failed to compile `",
	}},
}

// signalRules are the phrases that show how far a job got, and where it ran.
var signalRules = []rule{
	{signals: SignalFailed, phrases: []string{
		"command failed: exit", "this task or one of its parent failed", "Process completed with exit code",
		"Build completed unsuccessfully", "error running command: ", "overridden task result to",
	}},
	{signals: SignalExit, phrases: []string{"command failed: exit"}},
	{signals: SignalCargoExit, phrases: []string{"exit status: 101", "exit code: 101"}},
	{signals: SignalPanic, phrases: []string{" panicked at "}},
	{signals: SignalDownloading, phrases: []string{"Updating git ", "Updating crates.io index", "Downloading crates", "spurious network error"}},
	{signals: SignalDraining, phrases: []string{"build failed, waiting for other jobs"}},
	{signals: SignalWaiting, phrases: []string{"Blocking waiting for file lock"}},
	{signals: SignalFetchFailed, phrases: []string{"failed to get `", "failed to download", "failed to fetch", "failed to load source", "failed to query replaced"}},
	{signals: SignalRegistry, phrases: []string{"to update registry `", "crates.io-index`"}},
	{signals: SignalNotDisk, phrases: devFullPhrases()},
	{signals: SignalTestsPassed, phrases: []string{"test result: ok."}},
	{signals: SignalSandbox | SignalRustwide, phrases: rustwide.SandboxRoots},
	{signals: SignalRustwide, phrases: []string{"/" + rustwide.CargoHome + "/", "/" + rustwide.RustupHome + "/"}},
	{signals: SignalRustwide | SignalWorker, phrases: []string{rustwide.SlotPath}},
	{signals: SignalRustwide | SignalRepoCache, phrases: []string{rustwide.GitRepos + "/"}},
	{signals: SignalGitSource, phrases: []string{"Updating git repository", "Updating git submodule", "unable to update http", "failed to fetch submodule"}},
	{signals: SignalHarmless, phrases: []string{
		"failed to save last-use data", "failed to auto-clean cache data", "failed to write cache", "Failed to write cache to disk",
		"docker rm failed", "failed to delete container",
	}},
	{signals: SignalNotDisk, phrases: []string{"inotify_add_watch", "inotify watch", "max_user_watches", "file watch limit", "MaxFilesWatch"}},
}

// devFullPhrases pads "/dev/full" to phrase.FastLength with all that may stand around it.
func devFullPhrases() []string {
	phrases := []string{`"/dev/full"`, "'/dev/full'", "`/dev/full`", "(/dev/full)", "f=/dev/full", "/dev/full: ", "/dev/full, "}
	for _, before := range "abcdefghijklmnopqrstuvwxyz>:12" {
		phrases = append(phrases, string(before)+" /dev/full", string(before)+">/dev/full")
	}
	return append(phrases, " >/dev/full")
}

// What else the kernel says ENOSPC about. The words do not count in a path or
// a crate's name.
var (
	notDiskPaths = []string{"/dev/full", "/dev/shm", "/sys/fs/cgroup"}
	notDiskWords = []string{"inotify", "watcher", "watch limit", "to watch", "add watch", "directory watch", "dev_full", "semget", "shmget"}
)

// errorWords make an everyday phrase count, and guessWords stop it.
var (
	errorWords = []string{"error", "fatal", "fail", "panicked", "cannot", "could not", "couldn't", "unable", "abort", "ld:"}
	guessWords = []string{
		"may ", "might ", "maybe", "perhaps", "possibl", "probabl", "likely", "could be", "can happen", "can be", "usually", "make sure",
		"check ", "ensure", "if ", "whether", "such as", "e.g.", " or ", "?",
	}
)

// quotingWords, just before a phrase, show that it is quoted in code or advice.
var quotingWords = []string{
	"if you see", "if you get", "such as ", "e.g. ", "errors like", "to avoid ", "to prevent ", "simulating", "simulated", "expected error",
	`=> "`, `contains("`, `println!(`, `assert!(`, `assert_eq!(`, `#[error(`, `expected = "`, `expected substring`, `#define `, `grep `, `echo "`,
}
