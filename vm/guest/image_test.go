//go:build vm

package guest

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const imageConfig = `{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`

// loadImage gives a name to a new image of busybox and a payload, and returns its ID.
// The store keeps the layer both packed and unpacked, so it takes twice the payload.
func loadImage(t *testing.T, name string, payload int) string {
	t.Helper()
	busybox, err := os.ReadFile("/bin/busybox")
	rigtest.Check(t, err)
	layer := archive(t, map[string][]byte{"bin/busybox": busybox, "payload-" + rand.Text(): make([]byte, payload)},
		tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/sh", Linkname: "busybox"},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/sleep", Linkname: "busybox"})
	load := exec.CommandContext(t.Context(), "docker", "load")
	load.Stdin = bytes.NewReader(archive(t, map[string][]byte{
		"layer.tar":     layer,
		"config.json":   fmt.Appendf(nil, imageConfig, sha256.Sum256(layer)),
		"manifest.json": fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":["%s:latest"],"Layers":["layer.tar"]}]`, name),
	}))
	if out, err := load.CombinedOutput(); err != nil || strings.Contains(string(out), "Error") {
		t.Fatalf("docker load: %v\n%s", err, out)
	}
	return imageID(t, name)
}

func archive(t *testing.T, files map[string][]byte, others ...tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		out.Grow(len(files[name]) + 64<<10)
		rigtest.Check(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
		_, err := w.Write(files[name])
		rigtest.Check(t, err)
	}
	for _, header := range others {
		rigtest.Check(t, w.WriteHeader(&header))
	}
	rigtest.Check(t, w.Close())
	return out.Bytes()
}

func imageID(t *testing.T, name string) string {
	t.Helper()
	return run(t, "docker", "image", "inspect", "--format", "{{.Id}}", name)
}

// imageIDs asks until it gets an answer: the containerd store fails to list while an image is removed.
func imageIDs(t *testing.T) (ids []string) {
	t.Helper()
	await(t, "the list of images", func() bool {
		out, err := try("docker", "images", "--all", "--quiet", "--no-trunc")
		if ids = strings.Fields(out); err != nil {
			t.Logf("docker images: %v: %s", err, out)
		}
		return err == nil
	})
	return ids
}

// anHourAgo runs do with the clock set back, so that its images are older than min_age.
func anHourAgo(t *testing.T, do func()) {
	t.Helper()
	step := func(by time.Duration) {
		to := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
		rigtest.Check(t, unix.ClockSettime(unix.CLOCK_REALTIME, &to))
	}
	step(-time.Hour)
	defer step(time.Hour)
	do()
}
