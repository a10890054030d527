package systemd_test

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// shell runs a script in dir on this host, and returns its trimmed output.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestPackageIsReproducible(t *testing.T) {
	rigtest.Need(t, "git", "make", "dpkg-deb")
	t.Parallel()
	_, err := buildPackages() // installs nfpm, which the copies share
	rigtest.Check(t, err)
	repo, err := filepath.Abs("..")
	rigtest.Check(t, err)
	dir := t.TempDir()

	// The two clones differ in folder, time, time zone, umask and Go's settings.
	const build = `ln -s "$REPO/bin" bin; env -u MAKEFLAGS make package VERSION=1.2.3 ARCHES=$ARCH`
	shell(t, dir, `
		mkdir first
		tar -C "$REPO" --exclude=./.git --exclude=./bin --exclude=./dist -c . | tar -C first -x
		(cd first; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm test; `+build+`)
		sleep 2
		umask 077
		git clone -q first 'second clone'
		(cd 'second clone'; export TZ=Asia/Tokyo GOAMD64=v3 GOFLAGS=-tags=other; `+build+`)
		diff -r first/dist 'second clone/dist'`,
		"REPO="+repo, "ARCH="+runtime.GOARCH, "GIT_CONFIG_GLOBAL=/dev/null")

	dist, program := filepath.Join(dir, "first/dist"), "crater-sidecar_1.2.3_linux_"+runtime.GOARCH
	if checked, files := shell(t, dist, "sha256sum --check SHA256SUMS | wc -l"), shell(t, dist, "ls crater-sidecar* | wc -l"); checked != files {
		t.Errorf("%s of %s files have a checksum", checked, files)
	}

	commit := shell(t, dist, "git rev-parse HEAD")
	var version struct{ Commit string }
	rigtest.Check(t, json.Unmarshal([]byte(shell(t, dist, "./"+program+" version --json")), &version))
	if text := shell(t, dist, "./"+program+" version"); version.Commit != commit || !strings.HasSuffix(text, commit) {
		t.Errorf("the version is %q, with %q in JSON; want the commit %s", text, version.Commit, commit)
	}

	// A template's call by name makes the linker keep every method, and the daemon 6 MiB larger.
	if n := shell(t, dist, "grep -cF 'text/template.(*state).evalField' "+program+" || true"); n != "0" {
		t.Error("the program can run templates")
	}

	notices := shell(t, dist, "dpkg-deb --fsys-tarfile *.deb | tar -xO ./usr/share/crater-sidecar/notices.txt")
	linked, err := buildinfo.ReadFile(filepath.Join(dist, program))
	rigtest.Check(t, err)
	names := map[string]bool{"Go " + linked.GoVersion: false}
	for _, module := range linked.Deps {
		names[module.Path+" "+module.Version] = false
	}
	for _, section := range strings.Split(notices, "\n======== ")[1:] {
		name, _, _ := strings.Cut(section, ": ")
		if _, ok := names[name]; !ok {
			t.Errorf("%s has a notice, and is not linked in", name)
		}
		names[name] = true
	}
	for name, found := range names {
		if !found {
			t.Errorf("%s is linked in, and has no notice", name)
		}
	}
}
