//go:build vm

package vm

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// releaseCommit is the release that hosts upgrade from.
const releaseCommit = "6bc0497"

// buildImage returns a folder with the guest's kernel, initrd and root.img.
func buildImage(t *testing.T) string {
	t.Helper()
	return cached(t, "image-"+digest(t, "image"), func(dir string) {
		rigtest.NeedRoot(t)
		rigtest.Need(t, "mmdebstrap", "apt-get")
		run(t, ".", "image/build.sh", dir)
	})
}

// buildPayload returns a folder with both packages and the guest's tests.
func buildPayload(t *testing.T) string {
	t.Helper()
	dir := scratch(t).Dir
	run(t, ".", "cp", buildRelease(t), filepath.Join(dir, "released.deb"))
	run(t, ".", "cp", buildPackage(t, repository), filepath.Join(dir, "current.deb"))
	run(t, ".", "env", "CGO_ENABLED=0", "GOARCH=amd64", "go", "test", "-c", "-tags", "vm", "-ldflags", "-s -w", "-o", filepath.Join(dir, "guest.test"), "./guest")
	return dir
}

func buildRelease(t *testing.T) string {
	t.Helper()
	const name = "released.deb"
	return filepath.Join(cached(t, "release-"+releaseCommit, func(dir string) {
		rigtest.Need(t, "git", "tar")
		if exec.CommandContext(t.Context(), "git", "cat-file", "-e", releaseCommit).Run() != nil {
			rigtest.Skip(t, "this clone lacks the released commit "+releaseCommit)
		}
		source := scratch(t)
		run(t, repository, "git", "archive", "--output", source.Path("source.tar"), releaseCommit)
		run(t, source.Dir, "tar", "--extract", "--file", "source.tar")
		run(t, ".", "cp", buildPackage(t, source.Dir), filepath.Join(dir, name))
	}), name)
}

// buildPackage runs `make package` in a source tree, and returns the guest's .deb.
func buildPackage(t *testing.T, tree string) string {
	t.Helper()
	out := scratch(t)
	run(t, tree, "env", "-u", "MAKEFLAGS", "-u", "VERSION", "ARCHES=amd64", "make", "package", "DIST="+out.Dir)
	if debs, _ := filepath.Glob(out.Path("*_amd64.deb")); len(debs) == 1 {
		return debs[0]
	}
	t.Fatalf("make package built no .deb from %s", tree)
	return ""
}
