package rig

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// plantedRegistry is cargo's folder name for crates.io.
const plantedRegistry = "index.crates.io-1949cf8c6b5b557f"

const cacheDirTag = "Signature: 8a477f597d28d172789f06886806bc55\n"

// Workspace is a folder in rustwide's layout. It holds no resource of its own,
// and goes with the Disk or folder it is in.
type Workspace struct {
	Dir string

	hasRustup bool
}

// NewWorkspace lays out an empty workspace at dir, making dir if need be.
func NewWorkspace(dir string) (*Workspace, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Dir: dir}
	for _, d := range []string{"builds", "cache", "cargo-home/bin", "cargo-home/registry/index", "rustup-home"} {
		err = errors.Join(err, os.MkdirAll(w.Path(d), 0o755))
	}
	for _, f := range []string{"lock", "cargo-home/.package-cache", "cargo-home/.package-cache-mutate"} {
		err = errors.Join(err, writeText(w.Path(f), ""))
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Path joins elem to the workspace's folder.
func (w *Workspace) Path(elem ...string) string {
	return filepath.Join(append([]string{w.Dir}, elem...)...)
}

// CargoHome is the workspace's cargo-home.
func (w *Workspace) CargoHome() string { return w.Path("cargo-home") }

// Purge does what crater does at 80%: it deletes every cache and build folder,
// taking no lock.
func (w *Workspace) Purge() error {
	paths, err := fs.Glob(os.DirFS(w.Dir), "cargo-home/registry/index/*/.cache")
	paths = append(paths, "cache", "cargo-home/git", "cargo-home/registry/src", "cargo-home/registry/cache", "cargo-home/.global-cache", "builds")
	for _, p := range paths {
		err = errors.Join(err, os.RemoveAll(w.Path(p)))
	}
	return err
}

// Plant describes an entry that is written without running cargo. It has
// cargo's shape, but cargo could not build from it.
type Plant struct {
	// Name is a package's, or for a target a build folder's, like worker-0-tc1.
	Name string
	// Version defaults to 1.0.0. Two versions of one git name share a db.
	Version string
	// Size is what all of the entry's paths take together.
	Size int64
	// Files is how many files hold that size in the entry's folder. The default is 1.
	Files int
	// Age is set as every path's time of modification and access. No row is
	// written to cargo's .global-cache.
	Age time.Duration
}

// Planted is an entry on disk.
type Planted struct {
	// Dir is the checkout, the unpacked source or the target.
	Dir string
	// Store is the git db or the .crate file. A target has none.
	Store string

	stanza string // in a lockfile
}

// Present reports whether all of the entry's paths exist.
func (p Planted) Present() bool {
	return (p.Dir == "" || Exists(p.Dir)) && (p.Store == "" || Exists(p.Store))
}

// Exists reports whether there is anything at path, a broken link included.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (p Plant) version() string { return cmp.Or(p.Version, "1.0.0") }

func hexOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// PlantGit writes a git db and a checkout of it. Half of the size is a pack
// that the two share by a hard link, as cargo leaves them.
func (w *Workspace) PlantGit(p Plant) (Planted, error) {
	repo, commit := p.Name+"-"+hexOf(p.Name)[:16], hexOf(p.Name + p.version())[:40]
	url := "https://github.com/rig/" + p.Name
	e := Planted{
		Dir:    w.Path("cargo-home/git/checkouts", repo, commit[:7]),
		Store:  w.Path("cargo-home/git/db", repo),
		stanza: Crate{Name: p.Name, Version: p.version(), URL: url, Commit: commit}.lockStanza(true),
	}
	pack := "objects/pack/pack-" + commit + ".pack"
	return e, errors.Join(
		writeText(e.Store+"/HEAD", "ref: refs/heads/master\n"),
		writeText(e.Store+"/refs/remotes/origin/HEAD", commit+"\n"),
		WriteFile(e.Store+"/"+pack, p.Size/2),
		writeText(e.Dir+"/.git/HEAD", "ref: refs/heads/master\n"),
		writeText(e.Dir+"/.git/refs/heads/master", commit+"\n"),
		os.MkdirAll(e.Dir+"/.git/objects/pack", 0o755),
		os.RemoveAll(e.Dir+"/.git/"+pack), os.Link(e.Store+"/"+pack, e.Dir+"/.git/"+pack),
		writeText(e.Dir+"/Cargo.toml", Package{Name: p.Name, Version: p.version()}.manifest()),
		scatter(e.Dir+"/data", p.Size-p.Size/2, p.Files),
		writeText(e.Dir+"/.cargo-ok", ""),
		Backdate(filepath.Dir(e.Dir), p.Age, e.Dir), Backdate(e.Store, p.Age),
	)
}

// PlantRegistry writes a whole .crate file and its unpacked source, each half
// of the size.
func (w *Workspace) PlantRegistry(p Plant) (Planted, error) {
	pkg := Package{Name: p.Name, Version: p.version(), Size: p.Size / 2}
	archive, err := pkg.archive()
	if err != nil {
		return Planted{}, err
	}
	crate := Crate{Name: pkg.Name, Version: pkg.Version, checksum: hexOf(string(archive))}
	e := Planted{
		Dir:    w.Path("cargo-home/registry/src", plantedRegistry, crate.String()),
		Store:  w.Path("cargo-home/registry/cache", plantedRegistry, crate.String()+".crate"),
		stanza: crate.lockStanza(true),
	}
	return e, errors.Join(
		writeText(e.Store, string(archive)),
		writeText(e.Dir+"/Cargo.toml", pkg.manifest()),
		scatter(e.Dir+"/data", p.Size-p.Size/2, p.Files),
		writeText(e.Dir+"/.cargo-ok", `{"v":1}`),
		Backdate(e.Dir, p.Age), Backdate(e.Store, p.Age),
	)
}

// PlantCached writes a crate under test into rustwide's own cache, as Store.
func (w *Workspace) PlantCached(p Plant) (Planted, error) {
	archive, err := Package{Name: p.Name, Version: p.version(), Size: p.Size}.archive()
	if err != nil {
		return Planted{}, err
	}
	e := Planted{Store: w.cached(Crate{Name: p.Name, Version: p.version()})}
	return e, errors.Join(writeText(e.Store, string(archive)), Backdate(filepath.Dir(e.Store), p.Age, e.Store))
}

// PlantTarget writes the target of the build folder p.Name.
func (w *Workspace) PlantTarget(p Plant) (Planted, error) {
	e := Planted{Dir: w.Path("builds", p.Name, "target")}
	return e, errors.Join(
		writeText(e.Dir+"/CACHEDIR.TAG", cacheDirTag),
		writeText(e.Dir+"/debug/.cargo-lock", ""),
		scatter(e.Dir+"/debug/deps", p.Size, p.Files),
		Backdate(filepath.Dir(e.Dir), p.Age, e.Dir),
	)
}

// PlantSource makes the build folder named build, like worker-0-tc1, look like a
// live job whose lockfile needs pins. It returns the source folder.
func (w *Workspace) PlantSource(build string, pins ...Planted) (string, error) {
	dir := w.Path("builds", build, "source")
	lock := lockHeader + Crate{Name: "job", Version: "1.0.0"}.lockStanza(false)
	for _, p := range pins {
		lock += p.stanza
	}
	return dir, errors.Join(
		writeText(dir+"/Cargo.toml", Package{Name: "job", Version: "1.0.0"}.manifest()),
		writeText(dir+"/Cargo.lock", lock),
	)
}

// cached is where rustwide keeps a crate under test.
func (w *Workspace) cached(c Crate) string {
	if c.IsGit() {
		return w.Path("cache/git-repos", strings.NewReplacer(":", "%3A", "/", "%2F").Replace(c.publicURL()))
	}
	return w.Path("cache/cratesio-sources", c.Name, c.String()+".crate")
}

func scatter(dir string, size int64, files int) error {
	files = max(files, 1)
	for i := range files {
		if err := WriteFile(fmt.Sprintf("%s/%d", dir, i), size/int64(files)); err != nil {
			return err
		}
	}
	return nil
}

// Backdate sets the times of path to age ago, and those of everything below it
// or, if only is given, of everything below those paths.
func Backdate(path string, age time.Duration, only ...string) error {
	then := time.Now().Add(-age)
	if len(only) == 0 {
		only = []string{path}
	}
	err := os.Chtimes(path, then, then)
	for _, root := range only {
		err = errors.Join(err, filepath.WalkDir(root, func(p string, d fs.DirEntry, err error) error {
			if err != nil || d.Type() == fs.ModeSymlink {
				return err
			}
			return os.Chtimes(p, then, then)
		}))
	}
	return err
}
