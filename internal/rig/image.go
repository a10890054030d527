package rig

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// The images of a crater host.
const (
	SandboxImage = "ghcr.io/rust-lang/crates-build-env/linux"
	AgentImage   = "public.ecr.aws/rust-lang/crater"
)

// ImageOptions describes an image. Every image is one layer that no other
// shares: busybox (about 2 MiB, with sh, sleep, dd and the rest) and a payload.
type ImageOptions struct {
	// Name may have a tag. Import takes any name, or none for a dangling image.
	// Pull takes names on ghcr.io, public.ecr.aws, Docker Hub or RegistryHost.
	Name string
	// Size is the payload's.
	Size int64
	// Created is the build date of a pulled image. It defaults to now.
	Created time.Time
}

// Image is an image in an Engine.
type Image struct {
	// ID is sha256:HEX.
	ID   string
	Name string
	// Pinned is REPOSITORY@sha256:HEX, the name that a pulled image keeps when
	// it loses its tag. An imported image has none.
	Pinned string
}

// Import makes a new image that has no digest name. An image that had the name
// before becomes dangling.
func (e *Engine) Import(ctx context.Context, o ImageOptions) (Image, error) {
	args := []string{"import", "--change", "ENV " + imagePath, "--change", `CMD ["sh"]`, "-"}
	if o.Name != "" {
		args = append(args, o.Name)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(writeLayer(w, o.Size)) }()
	cmd := e.Command(ctx, args...)
	cmd.Stdin = r
	id, err := output(cmd)
	return Image{ID: id, Name: o.Name}, err
}

// Pull publishes a new image and has the engine really pull it. An image that
// was pulled under the name before loses its tag and keeps its Pinned name.
func (e *Engine) Pull(ctx context.Context, o ImageOptions) (Image, error) {
	image, err := e.Publish(o)
	if err != nil {
		return Image{}, err
	}
	_, err = e.Docker(ctx, "pull", o.Name)
	return image, err
}

// Publish puts a new image in the engine's registry without pulling it. It
// stays there, so the engine can pull it again by its Pinned name.
func (e *Engine) Publish(o ImageOptions) (Image, error) { return e.registry.publish(o) }

// Pulled is the bytes that the engine's registry has served.
func (e *Engine) Pulled() int64 { return e.registry.served.Load() }

// HasImage reports whether the engine answers and knows ref, a name or an ID.
func (e *Engine) HasImage(ctx context.Context, ref string) bool {
	_, err := e.Docker(ctx, "image", "inspect", "--format", "{{.Id}}", ref)
	return err == nil
}

// HasContainer reports whether the engine answers and knows ref, a name or an ID.
func (e *Engine) HasContainer(ctx context.Context, ref string) bool {
	_, err := e.Docker(ctx, "container", "inspect", "--format", "{{.Id}}", ref)
	return err == nil
}

const (
	imagePath = "PATH=/usr/bin:/bin"
	applets   = "[ awk cat chmod cp date dd df echo env false find grep head kill ls mkdir mv printf ps rm sed seq sh sleep sync tail test touch tr true wc yes"
)

// writeLayer writes a root filesystem. Its library folders are links into
// /usr, so mounting the host's /usr gives a container the host's linker.
func writeLayer(w io.Writer, payload int64) error {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	busybox, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	add := func(h tar.Header, body io.Reader) {
		if err == nil {
			err = tw.WriteHeader(&h)
		}
		if err == nil && body != nil {
			_, err = io.Copy(tw, body)
		}
	}
	add(tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}, nil)
	add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(busybox))}, strings.NewReader(string(busybox)))
	for name := range strings.FieldsSeq(applets) {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + name, Linkname: "busybox"}, nil)
	}
	for _, name := range []string{"lib", "lib64"} {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: "usr/" + name}, nil)
	}
	id := rand.Text()
	add(tar.Header{Name: "payload-" + id, Mode: 0o644, Size: payload}, noise(id, payload))
	return errors.Join(err, tw.Close())
}
