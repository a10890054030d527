package rig

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Upstream stands in for GitHub and crates.io: git repositories and a sparse
// registry, served over HTTP on loopback. It is safe for concurrent use.
type Upstream struct {
	// URL is http://127.0.0.1:PORT.
	URL string

	scratch *Scratch
	server  *httptest.Server

	mu      sync.Mutex
	index   map[string]string        // a crate's name to its index file
	slow    map[string]time.Duration // name-version to the length of its download
	traffic Traffic
	seen    map[string]int64 // the most that one download of each thing took
}

// Traffic counts the bytes of crates and git packs served.
type Traffic struct {
	Bytes int64
	// Again is the part that had been served before.
	Again int64
}

// NewUpstream starts an empty Upstream. It needs git.
func NewUpstream() (*Upstream, error) {
	if err := Need("git"); err != nil {
		return nil, err
	}
	scratch, err := NewScratch()
	if err != nil {
		return nil, err
	}
	u := &Upstream{scratch: scratch, index: map[string]string{}, slow: map[string]time.Duration{}, seen: map[string]int64{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /index/", u.serveIndex)
	mux.HandleFunc("GET /crates/{name}/{version}/download", u.serveCrate)
	mux.HandleFunc("GET /rig/{repo}/info/refs", u.serveRefs)
	mux.HandleFunc("POST /rig/{repo}/git-upload-pack", u.servePack)
	u.server = httptest.NewServer(mux)
	u.URL = u.server.URL
	return u, nil
}

// Close stops the server and deletes what it served.
func (u *Upstream) Close() error {
	u.server.CloseClientConnections()
	u.server.Close()
	return u.scratch.Close()
}

// Traffic is what has been served since the start.
func (u *Upstream) Traffic() Traffic {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.traffic
}

// count runs serve and books the bytes it writes as a download of thing.
func (u *Upstream) count(w http.ResponseWriter, thing string, serve func(http.ResponseWriter)) {
	var served atomic.Int64
	serve(countingWriter{w, &served})
	n := served.Load()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.traffic.Bytes += n
	u.traffic.Again += min(n, u.seen[thing])
	u.seen[thing] = max(n, u.seen[thing])
}

// AddCrate publishes p to the registry.
func (u *Upstream) AddCrate(p Package) (Crate, error) {
	archive, err := p.archive()
	if err != nil {
		return Crate{}, err
	}
	c := p.crate()
	c.checksum = fmt.Sprintf("%x", sha256.Sum256(archive))
	if err := writeFrom(u.scratch.Path("crates", c.String()), bytes.NewReader(archive)); err != nil {
		return Crate{}, err
	}
	var deps []string
	for _, d := range p.Deps {
		deps = append(deps, fmt.Sprintf(`{"name":%q,"req":"=%s","features":[],"optional":false,"default_features":true,"kind":"normal"}`, d.Name, d.Version))
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.index[c.Name] += fmt.Sprintf(`{"name":%q,"vers":%q,"deps":[%s],"cksum":%q,"features":{},"yanked":%t}`+"\n",
		c.Name, c.Version, strings.Join(deps, ","), c.checksum, p.Yanked)
	u.slow[c.String()] = p.Download
	return c, nil
}

// AddRepo commits p to the repository of its name, which it makes if need be.
// Dependents are pinned to that commit.
func (u *Upstream) AddRepo(ctx context.Context, p Package) (Crate, error) {
	dir := u.scratch.Path("git", p.Name)
	var script bytes.Buffer
	script.WriteString("commit refs/heads/master\nmark :1\ncommitter Rig <rig@example.invalid> 1700000000 +0000\ndata 0\n")
	if Exists(dir) {
		script.WriteString("from refs/heads/master^0\ndeleteall\n")
	} else if _, err := output(u.git(ctx, "init", "--bare", "--template=", "--initial-branch=master", dir)); err != nil {
		return Crate{}, err
	}
	files, modules := p.files(), ""
	for _, s := range p.Submodules {
		fmt.Fprintf(&script, "M 160000 %s vendor/%s\n", s.Commit, s.Name)
		modules += fmt.Sprintf("[submodule %q]\n\tpath = vendor/%[1]s\n\turl = %s\n", s.Name, s.URL)
	}
	if modules != "" {
		files = append(files, file{".gitmodules", []byte(modules)})
	}
	for _, f := range files {
		fmt.Fprintf(&script, "M 644 inline %s\ndata %d\n%s\n", f.path, len(f.body), f.body)
		for i := 0; i < p.Copies && strings.HasPrefix(f.path, dataDir); i++ {
			fmt.Fprintf(&script, "C %s %[1]s.%[2]d\n", f.path, i)
		}
	}
	script.WriteString("\nget-mark :1\n")
	// One stored pack, which upload-pack can send as it is.
	cmd := u.git(ctx, "-C", dir, "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", "--depth=0")
	cmd.Stdin = &script
	commit, err := output(cmd)
	if err != nil {
		return Crate{}, err
	}
	c := p.crate()
	c.URL, c.Commit = u.URL+"/rig/"+p.Name, commit
	return c, nil
}

// gitEnv keeps the user's configuration and proxies away from git.
func gitEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0"}
}

func (u *Upstream) git(ctx context.Context, args ...string) *exec.Cmd {
	settings := []string{"-c", "core.compression=0", "-c", "pack.window=0", "-c", "uploadpack.allowAnySHA1InWant=true"}
	cmd := exec.CommandContext(ctx, "git", append(settings, args...)...)
	cmd.Env, cmd.Dir = gitEnv(), u.scratch.Dir
	return cmd
}

func (u *Upstream) serveIndex(w http.ResponseWriter, r *http.Request) {
	name := path.Base(r.URL.Path)
	if name == "config.json" {
		fmt.Fprintf(w, `{"dl":"%s/crates"}`, u.URL)
		return
	}
	u.mu.Lock()
	entry, ok := u.index[name]
	u.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("ETag", `"`+hexOf(entry)+`"`)
	fmt.Fprint(w, entry)
}

func (u *Upstream) serveCrate(w http.ResponseWriter, r *http.Request) {
	name := path.Base(r.PathValue("name") + "-" + r.PathValue("version"))
	u.mu.Lock()
	takes := u.slow[name]
	u.mu.Unlock()
	if takes > 0 {
		u.trickle(w, r, name, takes)
		return
	}
	u.count(w, "crate "+name, func(w http.ResponseWriter) { http.ServeFile(w, r, u.scratch.Path("crates", name)) })
}

// trickle sends a crate in even pieces. Cargo gives up on a download of under 10
// bytes a second, so one that takes minutes needs a Size of some KiB.
func (u *Upstream) trickle(w http.ResponseWriter, r *http.Request, name string, takes time.Duration) {
	archive, err := os.ReadFile(u.scratch.Path("crates", name))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	controller, start := http.NewResponseController(w), time.Now()
	pieces := int(takes/(250*time.Millisecond)) + 1
	u.count(w, "crate "+name, func(w http.ResponseWriter) {
		for i := range pieces {
			if Sleep(r.Context(), takes*time.Duration(i+1)/time.Duration(pieces)-time.Since(start)) != nil {
				return
			}
			if _, err := w.Write(archive[len(archive)*i/pieces : len(archive)*(i+1)/pieces]); err != nil || controller.Flush() != nil {
				return
			}
		}
	})
}

func (u *Upstream) serveRefs(w http.ResponseWriter, r *http.Request) {
	var refs bytes.Buffer
	if err := u.uploadPack(r, &refs, nil, "--advertise-refs"); err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
	fmt.Fprintf(w, "001e# service=git-upload-pack\n0000%s", &refs)
}

func (u *Upstream) servePack(w http.ResponseWriter, r *http.Request) {
	var body io.Reader = r.Body
	var zipErr error
	if r.Header.Get("Content-Encoding") == "gzip" {
		body, zipErr = gzip.NewReader(body)
	}
	if zipErr != nil {
		http.Error(w, zipErr.Error(), http.StatusBadRequest)
		return
	}
	request, err := io.ReadAll(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
	// The first line names the commit wanted: "NNNNwant HEX".
	const wantLine = 4 + len("want ") + 40
	thing := r.PathValue("repo") + string(request[min(4, len(request)):min(wantLine, len(request))])
	u.count(w, thing, func(w http.ResponseWriter) {
		_ = u.uploadPack(r, w, bytes.NewReader(request)) // the client sees a cut stream, or has gone
	})
}

func (u *Upstream) uploadPack(r *http.Request, out io.Writer, in io.Reader, flags ...string) error {
	dir := u.scratch.Path("git", path.Base(r.PathValue("repo")))
	if !Exists(dir) {
		return errors.New("no such repository")
	}
	cmd := u.git(r.Context(), append(append([]string{"upload-pack", "--stateless-rpc"}, flags...), dir)...)
	cmd.Stdin, cmd.Stdout = in, out
	return cmd.Run()
}
