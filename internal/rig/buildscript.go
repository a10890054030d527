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
	// Linger is how long it goes on after it has taken it all.
	Linger time.Duration
	// InTmp takes the space in the sandbox's /tmp instead, and fails only at its end.
	InTmp bool
	// TmpBytes is taken in /tmp as well, in the way of InTmp.
	TmpBytes int64
	// InTest has the package's test take the space, and not a build script.
	InTest bool
	// Written has it write the bytes, in place of fallocate.
	Written bool
	// Only is 1 or 2 for a build that takes space on that toolchain alone. It needs a
	// Docker sandbox.
	Only int
}

// chosenToolchain is set in the sandbox of the job that Build.Only names.
const chosenToolchain = "RIG_CHOSEN_TOOLCHAIN"

// takeSpace is the body of a Rust function.
const takeSpace = `use std::{fs::File, io::{Error, Write}, os::fd::AsRawFd, thread::sleep, time::{Duration, Instant}};

    extern "C" {
        fn fallocate(fd: i32, mode: i32, offset: i64, len: i64) -> i32;
    }
    fn take(path: String, size: i64, must: bool) {
        let taken = File::create(&path).and_then(|mut file| {
            if %t {
                let block = vec![0x5a; 1 << 20];
                return (0..size).step_by(block.len()).try_for_each(|at| file.write_all(&block[..block.len().min((size - at) as usize)]));
            }
            if size > 0 && unsafe { fallocate(file.as_raw_fd(), 0, 0, size) } != 0 { Err(Error::last_os_error()) } else { Ok(()) }
        });
        if let (Err(error), true) = (taken, must) {
            panic!("cannot write {path}: {error}");
        }
    }

    let (files, in_target, in_tmp, pause) = (%d, %d, %d, Duration::from_micros(%d));
    let dir = std::env::var("OUT_DIR").or(std::env::var("CARGO_TARGET_DIR")).unwrap();
    if %t && std::env::var(%q).is_err() {
        return;
    }
    let mut due = Instant::now();
    for i in 0..files {
        if in_target > 0 || in_tmp == 0 {
            take(format!("{dir}/{i}.o"), in_target, true);
        }
        if in_tmp > 0 {
            take(format!("/tmp/{i}.o"), in_tmp, i + 1 == files);
        }
        // Make up for a busy machine, but not for a pause of the container.
        due = due.max(Instant::now() - Duration::from_secs(1)) + pause;
        sleep(due.saturating_duration_since(Instant::now()));
    }
    sleep(Duration::from_millis(%d));`

// Takes is the bytes that the build takes in each place, on the toolchain 1 or 2.
func (b Build) Takes(toolchain int) (target, tmp int64) {
	switch {
	case b.Only > 0 && b.Only != toolchain:
		return 0, 0
	case b.InTmp:
		return 0, b.Bytes + b.TmpBytes
	}
	return b.Bytes, b.TmpBytes
}

func (b Build) code() string {
	files := max(int64(b.Duration/(100*time.Millisecond)), 1)
	target, tmp := b.Takes(b.Only)
	return fmt.Sprintf(takeSpace, b.Written, files, target/files, tmp/files, b.Duration.Microseconds()/files, b.Only > 0, chosenToolchain, b.Linger.Milliseconds())
}
