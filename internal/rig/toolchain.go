package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ToolchainDir is the folder of the experiment's first or second toolchain.
func (w *Workspace) ToolchainDir(n int) string {
	return w.Path("rustup-home/toolchains", toolchainID(toolchains[n-1]))
}

func toolchainID(logged string) string {
	_, id, _ := strings.Cut(logged, "#")
	return id
}

// InstallToolchains gives the workspace the real rustup, and two toolchains with rustup's manifests,
// whose programs are links to the host's. Workers then go through rustup's proxy, as crater's do.
func (w *Workspace) InstallToolchains() error {
	tools, err := hostToolchain()
	if err := errors.Join(err, Need("rustup")); err != nil {
		return err
	}
	path, _ := exec.LookPath("rustup") // Need has found it
	rustup, err := os.ReadFile(path)
	err = errors.Join(err, os.WriteFile(w.Path("cargo-home/bin/rustup"), rustup, 0o755),
		writeText(w.Path("rustup-home/settings.toml"), fmt.Sprintf("version = \"12\"\ndefault_toolchain = %q\n[overrides]\n", toolchainID(toolchains[0]))))
	for name, program := range map[string]string{"cargo": tools.cargo, "rustc": tools.rustc, "rustdoc": tools.rustdoc} {
		err = errors.Join(err, os.Symlink("rustup", w.Path("cargo-home/bin", name)))
		for _, dir := range []string{w.ToolchainDir(1), w.ToolchainDir(2)} {
			err = errors.Join(err, os.MkdirAll(dir+"/bin", 0o755), os.Symlink(program, filepath.Join(dir, "bin", name)),
				writeText(dir+"/lib/rustlib/manifest-"+name, "file:bin/"+name+"\n"), writeText(dir+"/lib/rustlib/components", "cargo\nrustc\nrustdoc\n"))
		}
	}
	w.hasRustup = true
	return err
}

// crashingCompiler tells cargo what it is, and crashes on any crate.
const crashingCompiler = `#!/bin/sh
case "$*" in *-vV* | *--print*) exec %s "$@" ;; esac
echo "thread 'rustc' panicked at compiler/rustc_middle/src/ty/mod.rs:1:1:" >&2
echo '{"$message_type":"diagnostic","message":"unexpected panic","code":null,"level":"error: internal compiler error","spans":[],"children":[],"rendered":"error: internal compiler error: unexpected panic"}' >&2
exit 101
`

// BreakCompiler makes a toolchain's compiler crash on every crate, as a pull request's may.
func (w *Workspace) BreakCompiler(n int) error {
	tools, err := hostToolchain()
	path := w.ToolchainDir(n) + "/bin/rustc"
	return errors.Join(err, os.Remove(path), os.WriteFile(path, fmt.Appendf(nil, crashingCompiler, tools.rustc), 0o755))
}
