package rig

import (
	"fmt"
	"time"
)

// Build stands in for a long compilation: a build script that prints nothing and
// takes Bytes of its target, evenly over Duration. It uses fallocate, so it costs
// no CPU and writes no data, and it fails as a build does when the disk is full.
type Build struct {
	Bytes    int64
	Duration time.Duration
	// InTmp takes the space in the sandbox's /tmp instead, and fails only at its end.
	InTmp bool
	// Only is 1 or 2 for a build that takes space on that toolchain alone. It needs a
	// Docker sandbox.
	Only int
}

// chosenToolchain is set in the sandbox of the job that Build.Only names.
const chosenToolchain = "RIG_CHOSEN_TOOLCHAIN"

const buildScript = `use std::{fs::File, io::Error, os::fd::AsRawFd, thread::sleep, time::{Duration, Instant}};

extern "C" {
    fn fallocate(fd: i32, mode: i32, offset: i64, len: i64) -> i32;
}

fn main() {
    let (files, size, pause) = (%d, %d, Duration::from_micros(%d));
    let in_tmp = %t;
    let dir = if in_tmp { "/tmp".into() } else { std::env::var("OUT_DIR").unwrap() };
    if %t && std::env::var(%q).is_err() {
        return;
    }
    let mut due = Instant::now();
    for i in 0..files {
        let taken = File::create(format!("{dir}/{i}.o")).and_then(|file| {
            if size > 0 && unsafe { fallocate(file.as_raw_fd(), 0, 0, size) } != 0 { Err(Error::last_os_error()) } else { Ok(()) }
        });
        if let (Err(error), true) = (taken, !in_tmp || i + 1 == files) {
            panic!("cannot write {dir}/{i}.o: {error}");
        }
        // Make up for a busy machine, but not for a pause of the container.
        due = due.max(Instant::now() - Duration::from_secs(1)) + pause;
        sleep(due.saturating_duration_since(Instant::now()));
    }
}
`

func (b Build) script() string {
	files := max(int64(b.Duration/(100*time.Millisecond)), 1)
	return fmt.Sprintf(buildScript, files, b.Bytes/files, b.Duration.Microseconds()/files, b.InTmp, b.Only > 0, chosenToolchain)
}
