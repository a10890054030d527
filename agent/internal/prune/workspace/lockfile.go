package workspace

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"
)

// maxLockfile is some twenty times the largest real lockfile.
const maxLockfile = 16 << 20

// errEmptyLockfile is what cargo leaves when it has no room to write one.
var errEmptyLockfile = errors.New("it is empty")

// lockfile is what one job needs of cargo-home.
type lockfile struct {
	crates  map[string]bool // "name-version"
	commits []string
	repos   []string // as cargo names their folders, without the hash
}

type lockedPackage struct {
	Name    string `toml:"name"`
	Version string `toml:"version"`
	Source  string `toml:"source"`
}

// parseLockfile reads versions 1 to 4. Text that is TOML and lists no package
// is an error: every real lockfile lists at least its own crate.
func parseLockfile(text []byte) (*lockfile, error) {
	var file struct {
		Root    *lockedPackage  `toml:"root"`
		Package []lockedPackage `toml:"package"`
		Patch   struct {
			Unused []lockedPackage `toml:"unused"`
		} `toml:"patch"`
	}
	if len(text) == 0 {
		return nil, errEmptyLockfile
	}
	if err := toml.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &file); err != nil {
		return nil, errors.New("it is malformed")
	}
	if file.Root == nil && len(file.Package) == 0 {
		return nil, errors.New("it lists no package")
	}
	lock := &lockfile{crates: map[string]bool{}}
	for _, p := range slices.Concat(file.Package, file.Patch.Unused) {
		if p.Name == "" || p.Version == "" {
			return nil, errors.New("a package in it has no name or version")
		}
		address, isGit := strings.CutPrefix(p.Source, "git+")
		if !isGit {
			if p.Source != "" {
				lock.crates[p.Name+"-"+p.Version] = true
			}
			continue
		}
		address, commit, _ := strings.Cut(address, "#")
		if commit == "" {
			return nil, errors.New("a git package in it has no commit")
		}
		address, _, _ = strings.Cut(address, "?")
		lock.commits = append(lock.commits, strings.ToLower(commit))
		lock.repos = append(lock.repos, repoName(address))
	}
	slices.Sort(lock.commits)
	slices.Sort(lock.repos)
	lock.commits, lock.repos = slices.Compact(lock.commits), slices.Compact(lock.repos)
	return lock, nil
}

// hasCommit matches a prefix of any length, which is how cargo names checkouts.
func (l *lockfile) hasCommit(prefix string) bool {
	prefix = strings.ToLower(prefix)
	return slices.ContainsFunc(l.commits, func(commit string) bool {
		return strings.HasPrefix(commit, prefix) || strings.HasPrefix(prefix, commit)
	})
}

func repoName(address string) string {
	return strings.TrimSuffix(strings.ToLower(path.Base(address)), ".git")
}

// repoOf strips the hash from the name of a db. The hash is never computed,
// since it changes between versions of cargo.
func repoOf(db string) string { return strings.ToLower(db[:max(strings.LastIndex(db, "-"), 0)]) }

// readInSource reads a regular file that a crate wrote. Links are followed
// only while they stay inside the source.
func readInSource(source, name string) ([]byte, error) {
	root, err := os.OpenRoot(source)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if _, err := root.Lstat(name); err != nil {
		return nil, err
	}
	if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	if info.Size() > maxLockfile {
		return nil, fmt.Errorf("it is over %d MiB", maxLockfile>>20)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(io.LimitReader(file, maxLockfile)); err != nil {
		return nil, err
	}
	return text.Bytes(), nil
}

// lockfiles saves parsing under cargo's lock. The bytes are always read again:
// file times are too coarse to show a rewrite.
type lockfiles struct {
	mu       sync.Mutex
	bySource map[string]parsed
}

type parsed struct {
	sum  [sha256.Size]byte
	lock *lockfile
	err  error
}

// maxSlots bounds what is remembered about slots; a host has 16.
const maxSlots = 256

func (c *lockfiles) read(source string) (*lockfile, error) {
	text, err := readInSource(source, "Cargo.lock")
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(text)
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.bySource[source]
	if !ok || p.sum != sum {
		p = parsed{sum: sum}
		p.lock, p.err = parseLockfile(text)
		if c.bySource == nil || len(c.bySource) >= maxSlots {
			c.bySource = map[string]parsed{}
		}
		c.bySource[source] = p
	}
	return p.lock, p.err
}

// manifest is the [package] of a Cargo.toml.
type manifest struct {
	Name, Version string
	// Workspace names another folder as the root of the cargo workspace, which
	// is then where the lockfile is.
	Workspace string
}

// readManifest returns what it can read, which may be nothing.
func readManifest(source string) manifest {
	text, _ := readInSource(source, "Cargo.toml")
	// Apart, since an inherited version is a table, and fails to decode.
	var root struct{ Package struct{ Workspace string } }
	var named struct {
		Package struct{ Name, Version string }
	}
	_, _ = toml.Unmarshal(text, &root), toml.Unmarshal(text, &named)
	return manifest{Name: named.Package.Name, Version: named.Package.Version, Workspace: root.Package.Workspace}
}
