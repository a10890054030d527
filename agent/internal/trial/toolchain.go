package trial

// This file finds the toolchains, and looks at their files. It runs none of them.

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/process"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
)

// maxInstalled is more toolchains than crater keeps: stable, and the experiment's two.
const maxInstalled = 4

type toolchain struct {
	folder string
	// digest is of the names, sizes and times of the files that jobs need.
	digest string
	// noCargo is set where rustup must fall back on another toolchain's.
	noCargo bool
	install
}

// install is one installation of a toolchain. Its JSON is a stored format.
type install struct {
	// Stamp changes when rustup changes it, and Bytes is the size of the files that jobs need.
	Stamp string `json:"stamp"`
	Bytes int64  `json:"bytes"`
}

// findToolchains returns those to start. It fails for one that lacks a file.
func (t *Trials) findToolchains(r Request, result *incident.Trial) (found []toolchain, err error) {
	// A daemon that has just started may have seen only one of them.
	known := t.memo.get().Toolchains
	if slices.ContainsFunc(r.Toolchains, func(name string) bool { return !slices.Contains(known, name) }) {
		t.memo.update(func(f *facts) { f.Toolchains = r.Toolchains })
	}
	// Rustup may start or end while the files are read.
	installing := process.RustupRuns(t.workspace)
	found, err = t.readToolchains(r)
	if installing || process.RustupRuns(t.workspace) {
		result.Note = "no toolchain was tried, since rustup is running"
		return nil, nil
	}
	for _, tc := range found {
		result.Toolchains = append(result.Toolchains, tc.folder)
	}
	return found, cmp.Or(err, t.checkForLosses(found))
}

// checkForLosses fails for what this host has had, and no longer has. That takes no knowledge of
// a file's format, which a pull request may change.
func (t *Trials) checkForLosses(toolchains []toolchain) (loss error) {
	// The main loop takes the memo's lock, so no call that may hang is made under it.
	proxies := slices.Clone(t.memo.get().Proxies)
	for _, name := range []string{"cargo", "rustc"} {
		proxy := filepath.Join(t.workspace, rustwide.CargoHome, "bin", name)
		if _, err := os.Lstat(proxy); err == nil && !slices.Contains(proxies, name) {
			proxies = append(proxies, name)
		} else if errors.Is(err, fs.ErrNotExist) && slices.Contains(proxies, name) && len(toolchains) > 0 {
			loss = fmt.Errorf("%s is gone", proxy)
		}
	}
	t.memo.update(func(f *facts) {
		f.Proxies = proxies
		if f.Installs == nil || len(f.Installs) > 2*maxInstalled {
			f.Installs = map[string]install{}
		}
		for _, tc := range toolchains {
			if was := f.Installs[tc.folder]; was.Stamp == tc.Stamp && was.Bytes > tc.Bytes {
				loss = fmt.Errorf("the files of %s have lost %d bytes since it was installed", filepath.Join(t.workspace, rustwide.Toolchains, tc.folder), was.Bytes-tc.Bytes)
			} else {
				f.Installs[tc.folder] = tc.install
			}
		}
	})
	return loss
}

func (t *Trials) readToolchains(r Request) (found []toolchain, err error) {
	entries, _ := os.ReadDir(filepath.Join(t.workspace, rustwide.Toolchains)) // a folder that is missing has none
	var installed, folders, missing []string
	for _, entry := range entries {
		installed = append(installed, entry.Name())
	}
	holds := func(name string) func(string) bool {
		return func(folder string) bool { return rustwide.HoldsToolchain(folder, name) }
	}
	for _, name := range r.Toolchains {
		if i := slices.IndexFunc(installed, holds(name)); i >= 0 {
			folders = append(folders, installed[i])
		} else {
			missing = append(missing, name)
		}
	}
	if r.Installed && len(folders) == 0 {
		folders = installed[:min(len(installed), maxInstalled)]
	}
	started := slices.Collect(maps.Keys(t.memo.get().Started))
	for _, name := range missing {
		// Without either sign, this agent may keep its toolchains somewhere else.
		if !r.Installed && (len(folders) > 0 || slices.ContainsFunc(started, holds(name))) {
			return nil, fmt.Errorf("%s is gone", filepath.Join(t.workspace, rustwide.Toolchains, name))
		}
	}
	for _, folder := range folders {
		dir := filepath.Join(t.workspace, rustwide.Toolchains, folder)
		digest, size, err := checkFiles(dir)
		if err != nil {
			return nil, err
		}
		_, err = os.Lstat(filepath.Join(dir, "bin/cargo"))
		found = append(found, toolchain{folder, digest, digest != "" && errors.Is(err, fs.ErrNotExist), install{stampOf(dir), size}})
	}
	return found, nil
}

// stampOf is of what rustup writes whenever it installs or removes any part of a toolchain.
func stampOf(dir string) (stamp string) {
	for _, name := range []string{"bin/rustc", "lib/rustlib/components", "manifest.in"} {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			stamp += fmt.Sprint(info.ModTime().UnixNano(), " ")
		}
	}
	return stamp
}

// needed matches the files of a toolchain that jobs use, as opposed to its documentation,
// its sources and its tools for people.
var needed = regexp.MustCompile(`^(bin/(cargo|rustc|rustdoc)|lib/[^/]+|lib/rustlib/[^/]+-[^/]+/(bin|lib)/.+)$`)

// checkFiles fails for a needed file that is missing or cut short. It follows no link out of
// dir, since a sandbox may see something else there.
func checkFiles(dir string) (digest string, size int64, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", 0, nil // its start will tell
	}
	defer root.Close()
	sum := sha256.New()
	names := listedFiles(root)
	for _, pattern := range []string{"bin/cargo", "lib/*.so*"} {
		present, _ := fs.Glob(root.FS(), pattern) // the pattern is good
		names = append(names, present...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		info, err := root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			return "", 0, fmt.Errorf("%s is missing", filepath.Join(dir, name))
		}
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if flaw := flawOf(root, name, info); flaw != "" {
			return "", 0, fmt.Errorf("%s %s", filepath.Join(dir, name), flaw)
		}
		fmt.Fprintln(sum, name, info.Size(), info.ModTime().UnixNano())
		size += info.Size()
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil)), size, nil
}

// listedFiles returns the needed files that rustup's manifests list. A toolchain from CI has only
// the manifest of its last component. It has no cargo once rustwide has added clippy or a target.
func listedFiles(root *os.Root) []string {
	files, manifests := []string{"bin/rustc"}, []string{"manifest.in"}
	components, _ := root.ReadFile("lib/rustlib/components") // a list that is missing names nothing
	for component := range strings.FieldsSeq(string(components)) {
		manifests = append(manifests, "lib/rustlib/manifest-"+component)
	}
	for _, name := range manifests {
		text, _ := root.ReadFile(name)
		for line := range strings.Lines(string(text)) {
			if file, ok := strings.CutPrefix(strings.TrimSpace(line), "file:"); ok && needed.MatchString(file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// flawOf says what is wrong with a program or a library, or nothing.
func flawOf(root *os.Root, name string, info fs.FileInfo) string {
	isProgram := path.Dir(name) == "bin"
	if !isProgram && !strings.Contains(name, ".so") && path.Ext(name) != ".rlib" {
		return ""
	}
	if isProgram && info.Mode()&0o111 == 0 {
		return "is not executable"
	}
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	var head [64]byte
	if _, err := file.ReadAt(head[:], 0); errors.Is(err, unix.EIO) || head == [64]byte{} {
		return "is empty, zeroed or unreadable"
	}
	// A 64-bit little-endian ELF file says where its last table starts.
	if bytes.HasPrefix(head[:], []byte("\x7fELF\x02\x01")) && binary.LittleEndian.Uint64(head[0x28:]) >= uint64(info.Size()) {
		return "is cut short"
	}
	return ""
}
