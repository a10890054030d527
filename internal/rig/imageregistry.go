package rig

import (
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/distribution/reference"
)

// RegistryHost is where an Engine, from inside its own network namespace, finds
// its registry. The registry is also the engine's proxy, and so answers for the
// public registries' names.
const RegistryHost = "127.0.0.1:5000"

const (
	manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	manifestJSON = `{"schemaVersion":2,"mediaType":%q,
"config":{"mediaType":"application/vnd.docker.container.image.v1+json","digest":%q,"size":%d},
"layers":[{"mediaType":"application/vnd.docker.image.rootfs.diff.tar.gzip","digest":%q,"size":%d}]}`
	imageConfigJSON = `{"architecture":%q,"os":"linux","created":%q,
"config":{"Env":[%q],"Cmd":["sh"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`
)

// imageRegistry serves the pulling half of the distribution API.
type imageRegistry struct {
	dir    string
	server *http.Server
	served atomic.Int64

	mu   sync.Mutex
	tags map[string]string // PATH:TAG to the manifest's digest
}

func newImageRegistry(dir string) (*imageRegistry, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", RegistryHost)
	if err != nil {
		return nil, err
	}
	r := &imageRegistry{dir: dir, tags: map[string]string{}}
	r.server = &http.Server{Handler: r}
	go r.server.Serve(listener) //nolint:errcheck // it returns only when closed
	return r, nil
}

func (r *imageRegistry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Method == http.MethodConnect {
		refuseTLS(w)
		return
	}
	w.Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
	path := strings.TrimPrefix(req.URL.Path, "/v2/")
	if path == "" {
		return
	}
	digest := filepath.Base(path)
	if repo, tag, ok := strings.Cut(path, "/manifests/"); ok {
		r.mu.Lock()
		digest = cmp.Or(r.tags[repo+":"+tag], digest)
		r.mu.Unlock()
		w.Header().Set("Content-Type", manifestType)
	}
	w.Header().Set("Docker-Content-Digest", digest)
	http.ServeFile(countingWriter{w, &r.served}, req, filepath.Join(r.dir, digest))
}

func (r *imageRegistry) publish(o ImageOptions) (Image, error) {
	named, err := reference.ParseNormalizedNamed(o.Name)
	if err != nil {
		return Image{}, fmt.Errorf("image name %q: %w", o.Name, err)
	}
	tagged, ok := reference.TagNameOnly(named).(reference.Tagged)
	if !ok {
		return Image{}, fmt.Errorf("image name %q has a digest", o.Name)
	}
	diffID := sha256.New()
	layer, layerSize, err := r.store(func(w io.Writer) error {
		zw, _ := gzip.NewWriterLevel(w, gzip.NoCompression) // the level is valid
		return errors.Join(writeLayer(io.MultiWriter(zw, diffID), o.Size), zw.Close())
	})
	if err != nil {
		return Image{}, err
	}
	created := cmp.Or(o.Created, time.Now()).UTC().Format(time.RFC3339Nano)
	config, configSize, err := r.storeText(fmt.Sprintf(imageConfigJSON, runtime.GOARCH, created, imagePath, diffID.Sum(nil)))
	if err != nil {
		return Image{}, err
	}
	manifest, _, err := r.storeText(fmt.Sprintf(manifestJSON, manifestType, config, configSize, layer, layerSize))
	if err != nil {
		return Image{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tags[reference.Path(named)+":"+tagged.Tag()] = manifest
	return Image{ID: config, Name: o.Name, Pinned: reference.FamiliarName(named) + "@" + manifest}, nil
}

func (r *imageRegistry) storeText(text string) (digest string, size int64, err error) {
	return r.store(func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func (r *imageRegistry) store(write func(io.Writer) error) (digest string, size int64, err error) {
	f, err := os.CreateTemp(r.dir, "")
	if err != nil {
		return "", 0, err
	}
	sum := sha256.New()
	writeErr := write(io.MultiWriter(f, sum))
	size, err = f.Seek(0, io.SeekCurrent)
	digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return digest, size, errors.Join(writeErr, err, f.Close(), os.Rename(f.Name(), filepath.Join(r.dir, digest)))
}

// countingWriter adds the bytes of a reply's body to n.
type countingWriter struct {
	http.ResponseWriter
	n *atomic.Int64
}

func (c countingWriter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p)
	c.n.Add(int64(n))
	return n, err
}

// refuseTLS opens a tunnel and answers its handshake in plain HTTP, which is
// what sends an engine of any version on to that protocol.
func refuseTLS(w http.ResponseWriter) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	// The engine reports whatever goes wrong here.
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	_, _ = conn.Read(make([]byte, 8<<10))
	_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
}
