package triage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// This file finds what crater publishes beside a report's logs, in a folder or at an address.

const (
	// CraterList is the name of crater's own list of crates to run again.
	CraterList = "retry-regressed-list.txt"
	archives   = "logs-archives"
)

// Report is one input: a report's folder or address, or any other path with logs.
type Report struct {
	// Paths are the files or folders that hold its logs. They are empty if it is Remote.
	Paths  []string
	Remote bool
	// address is that of its folder on the web, or nil. archive is the one that was named there, if any.
	address *url.URL
	archive string

	config    config
	results   results
	retryList []string
	// experiment is the latest that it has shown.
	experiment string
}

// config is what is used of config.json.
type config struct {
	Name            string    `json:"name"`
	Mode            string    `json:"mode"`
	CapLints        string    `json:"cap_lints"`
	Requirement     string    `json:"requirement"`
	IgnoreBlacklist bool      `json:"ignore_blacklist"`
	CreatedAt       time.Time `json:"created_at"`
	ReportURL       string    `json:"report_url"`
}

// IsAddress reports a path that is to be fetched.
func IsAddress(path string) bool {
	return strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://")
}

// folderAt takes the address of a report, of its page or of one of its archives.
func folderAt(address string) (folder *url.URL, archive string, err error) {
	if folder, err = url.Parse(address); err != nil || !IsAddress(address) || folder.Host == "" || folder.User != nil {
		return nil, "", errors.New(`a report's address is like "https://crater-reports.s3.amazonaws.com/pr-137045/"`)
	}
	folder.RawQuery, folder.Fragment, folder.RawPath = "", "", ""
	if before, name, ok := strings.Cut(folder.Path, "/"+archives+"/"); ok {
		folder.Path, archive = before, name
	} else if slices.Contains([]string{".html", ".json", ".txt", ".md"}, path.Ext(folder.Path)) {
		folder.Path = path.Dir(folder.Path)
	}
	return folder, archive, nil
}

// Open reads what lies beside a report's logs. address, if set, is where a report on this machine is published.
func Open(ctx context.Context, place, address string) (r *Report, err error) {
	r = &Report{Remote: IsAddress(place)}
	var open func(name string) (io.ReadCloser, error)
	if r.Remote {
		address, open = place, func(name string) (io.ReadCloser, error) {
			body, _, err := r.get(ctx, name)
			return body, err
		}
	} else {
		if n := reportsIn(place); n > 1 {
			return nil, fmt.Errorf("%s: this folder holds %d reports: give one, or a run and then each of its re-runs", place, n)
		}
		folder := r.findLogs(place)
		open = func(name string) (io.ReadCloser, error) {
			if folder == "" {
				return nil, fs.ErrNotExist
			}
			return os.Open(filepath.Join(folder, name))
		}
	}
	if address != "" {
		if r.address, r.archive, err = folderAt(address); err != nil {
			return nil, err
		}
	}
	for name, read := range map[string]func(io.Reader) error{
		"config.json":  func(text io.Reader) error { return json.NewDecoder(text).Decode(&r.config) },
		"results.json": r.results.read,
		CraterList:     func(text io.Reader) (err error) { r.retryList, err = ReadRetryList(text); return err },
	} {
		file, err := open(name)
		if err == nil {
			err = read(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
			file.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s of %s: %w", name, plaintext.HideSecrets(place), err)
		}
	}
	if r.experiment = r.config.Name; r.address == nil {
		r.address, _, _ = folderAt(r.config.ReportURL) // most have none
	}
	return r, nil
}

// reportsIn counts the reports right below a folder. It gives 1 for a folder that is a report itself.
func reportsIn(folder string) (n int) {
	isReport := func(dir string) bool {
		return slices.ContainsFunc([]string{"results.json", archives}, func(name string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err == nil
		})
	}
	if isReport(folder) {
		return 1
	}
	entries, _ := os.ReadDir(folder) // reading the logs reports what is wrong with the path
	for _, entry := range entries {
		if isReport(filepath.Join(folder, entry.Name())) {
			n++
		}
	}
	return n
}

// HasResults reports whether results.json was read.
func (r *Report) HasResults() bool { return r.results.byCrate != nil }

// findLogs sets Paths, and returns the report's folder if place is one or lies in one.
func (r *Report) findLogs(place string) (folder string) {
	r.Paths = []string{place}
	if info, err := os.Stat(place); err != nil || !info.IsDir() {
		if parent := filepath.Dir(place); err == nil && filepath.Base(parent) == archives {
			return filepath.Dir(parent)
		}
		return ""
	}
	// Crater publishes each log three times: alone, in its category's archive, and in all.tar.zst.
	for _, pattern := range []string{"all.tar.*", "*.tar.*"} {
		if names, _ := fs.Glob(os.DirFS(filepath.Join(place, archives)), pattern); len(names) > 0 { // the pattern is good
			r.Paths = nil
			for _, name := range names {
				r.Paths = append(r.Paths, filepath.Join(place, archives, name))
			}
			break
		}
	}
	return place
}

// CreatedAt is zero without a config.json, and Experiment is then empty.
func (r *Report) CreatedAt() time.Time { return r.config.CreatedAt }

// Experiment is the name in config.json.
func (r *Report) Experiment() string { return r.config.Name }

// Download starts to fetch the logs of a Remote report. The size is -1 if it is not known.
func (r *Report) Download(ctx context.Context) (name string, body io.ReadCloser, size int64, err error) {
	for _, name := range []string{cmp.Or(r.archive, "all.tar.zst"), cmp.Or(r.archive, "all.tar.gz")} {
		if body, size, err = r.get(ctx, archives+"/"+name); !errors.Is(err, fs.ErrNotExist) {
			return r.address.JoinPath(archives, name).String(), body, size, err
		}
	}
	return "", nil, 0, fmt.Errorf("no report is at %s: it has no %s/%s", r.address, archives, cmp.Or(r.archive, "all.tar.zst"))
}

var client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: time.Minute}}

func (r *Report) get(ctx context.Context, name string) (io.ReadCloser, int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.address.JoinPath(name).String(), nil)
	if err != nil {
		return nil, 0, err
	}
	reply, err := client.Do(request)
	switch {
	case err != nil:
		return nil, 0, errors.New(plaintext.Cause(err.Error()))
	case reply.StatusCode == http.StatusOK:
		return reply.Body, reply.ContentLength, nil
	}
	reply.Body.Close()
	if reply.StatusCode == http.StatusNotFound || reply.StatusCode == http.StatusForbidden { // which is how S3 says it
		return nil, 0, fs.ErrNotExist
	}
	return nil, 0, fmt.Errorf("the server answered HTTP %d", reply.StatusCode)
}

// links returns the addresses of a crate's two logs, if both can be told.
func (r *Report) links(p pair) (links []string) {
	if r.address == nil || p.Start == nil || p.End == nil || p.Page == "" {
		return nil
	}
	escape := func(name string) string { return strings.ReplaceAll(url.PathEscape(name), "+", "%2B") }
	kind, name, _ := strings.Cut(p.Page, "/")
	for _, s := range []*side{p.Start, p.End} {
		links = append(links, strings.TrimSuffix(r.address.String(), "/")+"/"+escape(s.Toolchain)+"/"+kind+"/"+escape(name)+"/log.txt")
	}
	return links
}
