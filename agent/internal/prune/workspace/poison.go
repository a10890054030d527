package workspace

// This file finds the entries whose own files prove that they would fail every job that
// needs them. A crash leaves files of NULs, and a full disk short or empty ones.

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// damageProof returns what shows that an entry is damaged, or nothing. Without deep it
// reads only a few files.
type damageProof func(ctx context.Context, r *run, e *entry, deep bool) removalReason

const (
	headBytes = 64
	// maxLooked bounds the files of one entry that are looked at.
	maxLooked = 50_000
)

// files is an entry's folder. No path leads out of it.
type files struct{ *os.Root }

// inEntry calls look with the entry's files, if they can be opened.
func (r *run) inEntry(e *entry, look func(files) removalReason) removalReason {
	root, err := os.OpenRoot(filepath.Join(r.path, e.path()))
	if err != nil {
		return ""
	}
	defer root.Close()
	return look(files{root})
}

// head returns the first bytes of a regular file.
func (f files) head(name string) ([]byte, bool) {
	if info, err := f.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	file, err := f.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, headBytes))
	return head, err == nil
}

func allNULs(head []byte) bool { return len(head) > 0 && len(bytes.Trim(head, "\x00")) == 0 }
func blank(head []byte) bool   { return len(head) == 0 || allNULs(head) }

func lacks(magic string) func([]byte) bool {
	return func(head []byte) bool { return !bytes.HasPrefix(head, []byte(magic)) }
}

// check returns a reason if the file is there and its start is bad.
func (f files) check(name string, bad func([]byte) bool) removalReason {
	if head, ok := f.head(name); ok && bad(head) {
		return removalReason("damaged: " + name + " is empty, zeroed or corrupt, and would fail every job that needs it")
	}
	return ""
}

// search checks each file under dir for which testOf has a test.
func (f files) search(ctx context.Context, dir string, testOf func(name string) func([]byte) bool) (found removalReason) {
	looked := 0
	// What cannot be listed proves nothing.
	_ = fs.WalkDir(f.FS(), dir, func(name string, _ fs.DirEntry, _ error) error {
		if bad := testOf(name); bad != nil {
			found = f.check(name, bad)
		}
		if looked++; found != "" || looked > maxLooked || ctx.Err() != nil {
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// notBuilt matches the folders that no dependent builds, where a file may be broken on purpose.
var notBuilt = regexp.MustCompile(`(?i)(^|/)[^/]*(test|fixture|example|bench|fuzz|corpus|sample)[^/]*/`)

// zeroedSource is the damageProof of a checkout or an unpacked crate. An empty file may be meant.
func zeroedSource(ctx context.Context, r *run, e *entry, deep bool) removalReason {
	return r.inEntry(e, func(f files) removalReason {
		found := cmp.Or(f.check("Cargo.toml", blank), f.check("src/lib.rs", allNULs), f.check(".git/HEAD", blank))
		if found != "" || !deep || !e.kind.traits().linking {
			return found
		}
		return f.search(ctx, ".", func(name string) func([]byte) bool {
			if (path.Ext(name) == ".rs" || path.Base(name) == "Cargo.toml") && !notBuilt.MatchString(name) {
				return allNULs
			}
			return nil
		})
	})
}

var gitRef = regexp.MustCompile(`^(ref: refs/|[0-9a-f]{40})`)

func notRef(head []byte) bool { return !gitRef.Match(head) }

// notZlib goes by the two bytes that start every loose object.
func notZlib(head []byte) bool {
	return len(head) < 2 || head[0]&0x0f != 8 || (int(head[0])<<8|int(head[1]))%31 != 0
}

// corruptRepository is the damageProof of a git database.
func corruptRepository(ctx context.Context, r *run, e *entry, deep bool) removalReason {
	return r.inEntry(e, func(f files) removalReason {
		found := cmp.Or(f.check("HEAD", notRef), f.check("config", allNULs), f.check("packed-refs", allNULs))
		if found != "" || !deep {
			return found
		}
		return f.search(ctx, ".", func(name string) func([]byte) bool {
			switch dir, file := path.Split(name); {
			case strings.HasPrefix(dir, "refs/") && path.Ext(file) != ".lock":
				return notRef
			case dir == "objects/pack/" && path.Ext(file) == ".pack":
				return lacks("PACK")
			case dir == "objects/pack/" && path.Ext(file) == ".idx":
				return blank
			case len(dir) == len("objects/00/") && strings.HasPrefix(dir, "objects/") && !strings.HasPrefix(file, "tmp"):
				return notZlib
			}
			return nil
		})
	})
}

// outputTests are for the compiler's own files. `cargo check` leaves some .rmeta files empty.
var outputTests = map[string]func([]byte) bool{".rlib": lacks("!<arch>"), ".so": lacks("\x7fELF"), ".rmeta": allNULs}

// brokenOutput is the damageProof of a target. Cargo trusts its fingerprints, and never
// looks into the files that they stand for.
//
// The old layout has the compiler's output in debug/deps, and each build script and each run of
// one in debug/build/NAME-HASH. The new one has all of them in debug/build/NAME/HASH.
func brokenOutput(ctx context.Context, r *run, e *entry, _ bool) removalReason {
	return r.inEntry(e, func(f files) removalReason {
		found := f.brokenFile(ctx, "debug/deps")
		units, _ := fs.Glob(f.FS(), "debug/build/*") // the patterns are good
		newUnits, _ := fs.Glob(f.FS(), "debug/build/*/*/fingerprint")
		for _, dir := range units {
			found = cmp.Or(found, f.lostOut(dir, "output"), f.check(dir+"/build-script-build", blank))
		}
		for _, fingerprint := range newUnits {
			if found != "" || ctx.Err() != nil {
				break
			}
			// What a build script writes in its out is its own affair.
			if dir := path.Dir(fingerprint); f.has(dir + "/run") {
				found = f.lostOut(dir, "run/stdout")
			} else {
				found = cmp.Or(f.check(dir+"/out/build_script_build", blank), f.check(dir+"/out/build-script-build", blank), f.brokenFile(ctx, dir+"/out"))
			}
		}
		return found
	})
}

func (f files) has(name string) bool {
	_, err := f.Lstat(name)
	return err == nil
}

func (f files) brokenFile(ctx context.Context, dir string) removalReason {
	return f.search(ctx, dir, func(name string) func([]byte) bool { return outputTests[path.Ext(name)] })
}

// lostOut looks at the run of a build script, whose record is the file of the given name.
func (f files) lostOut(dir, record string) removalReason {
	if _, err := f.Lstat(dir + "/out"); absent(err) && f.has(dir+"/"+record) {
		return removalReason("damaged: " + dir + "/out is gone, and cargo would not make it again")
	}
	return ""
}

// truncatedDownload is the damageProof of rustwide's copy of a crate, which it writes in
// place and trusts whatever its length.
func truncatedDownload(_ context.Context, r *run, e *entry, _ bool) removalReason {
	file, err := r.openFile(e)
	if err != nil {
		return ""
	}
	defer file.Close()
	// The kernel gives no read lease on a file that is open for writing.
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		r.skipped++
		return ""
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing does it too
	head := make([]byte, headBytes)
	if n, _ := file.ReadAt(head, 0); blank(head[:n]) || r.verifier.truncated(file) {
		return "truncated: it would fail its crate in every experiment"
	}
	return ""
}
